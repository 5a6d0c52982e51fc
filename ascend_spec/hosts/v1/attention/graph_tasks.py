"""The attention tasks of one draft graph. Each takes its lengths from the host at every replay."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from vllm.config import VllmConfig
from vllm.forward_context import ForwardContext, override_forward_context
from vllm_ascend.compilation import acl_graph

from ascend_spec.core.seams import Position
from ascend_spec.hosts.v1.host_types import AttentionMetadata


class GraphTasks:
    def __init__(
        self,
        positions: Sequence[Position],
        metadata: Callable[[Position], dict[str, AttentionMetadata]],
        context: ForwardContext,
        backend: type,
        config: VllmConfig,
    ) -> None:
        """`context` is kept, as updates read only its flags, and a new one costs much of a step."""
        self._metadata, self._context = metadata, context
        self._backend, self._config = backend, config
        # The backend files its tasks by row count, in one registry for all graphs. The later
        # positions of this graph can have the row count of another's first, so each has its own.
        self._numbers_by_rows: dict[int, list[int]] = {}
        for position in positions:
            own = next(iter(metadata(position).values()))
            rows = getattr(own, "decode", own).actual_seq_lengths_q[-1]  # MLA nests its lengths
            self._numbers_by_rows.setdefault(rows, []).append(position.number)
        self._registry = acl_graph.GraphParams(
            events={rows: [] for rows in self._numbers_by_rows},
            workspaces=dict.fromkeys(self._numbers_by_rows),
            handles={rows: [] for rows in self._numbers_by_rows},
            attn_params={rows: [] for rows in self._numbers_by_rows},
        )

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self._own_registry():
            yield
        self._context.capturing = False  # type: ignore[attr-defined]
        acl_graph.weak_ref_workspaces(self._registry)

    def update(self, positions: Sequence[Position], stream: torch.Stream) -> None:
        with override_forward_context(self._context), self._own_registry():
            for rows, numbers in self._numbers_by_rows.items():
                acl_graph.update_full_graph_params(
                    self._backend,
                    stream,
                    self._context,
                    rows,
                    self._config,
                    self._config.speculative_config,
                    draft_attn_metadatas=[self._metadata(positions[at]) for at in numbers],
                )

    @contextmanager
    def _own_registry(self) -> Iterator[None]:
        """Also in place of the target's, where sharded MLA files a draft's workspace."""
        shared = acl_graph._draft_graph_params, acl_graph._graph_params
        acl_graph._draft_graph_params = acl_graph._graph_params = self._registry
        try:
            yield
        finally:
            acl_graph._draft_graph_params, acl_graph._graph_params = shared
