"""One graph of all draft positions, and the updates of its attention tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from vllm.forward_context import get_forward_context, override_forward_context
from vllm.platforms import current_platform
from vllm_ascend.compilation import acl_graph

from ascend_spec.hosts.v1.attention.gqa import StepAttention
from ascend_spec_graph.updatable import UpdatableGraph


class DraftGraph:
    """Captures `draft`, inside the drafter's forward context."""

    def __init__(
        self, draft: Callable[[], None], attention: StepAttention, backend: Any, runner: Any
    ) -> None:
        self._backend, self._config = backend, runner.vllm_config
        # The backend files its tasks by row count, in one registry for all graphs. The later
        # positions of this graph can have the row count of another's first, so each has its own.
        self._positions_by_rows: dict[int, list[int]] = {}
        for position in range(attention.lengths.num_positions):
            rows = attention.metadata(position).actual_seq_lengths_q[-1]
            self._positions_by_rows.setdefault(rows, []).append(position)
        self._tasks = acl_graph.GraphParams(
            events={rows: [] for rows in self._positions_by_rows},
            workspaces=dict.fromkeys(self._positions_by_rows),
            handles={rows: [] for rows in self._positions_by_rows},
            attn_params={rows: [] for rows in self._positions_by_rows},
        )
        # Kept for the updates, which read only its flags. Building one is much of a step's cost.
        self._context = get_forward_context()
        self._context.capturing = True
        with self._own_registry():
            # The target's update stream, so that the two graphs' updates stay in order.
            pool = current_platform.get_global_graph_pool()
            self._graph = UpdatableGraph(draft, pool, runner.update_stream)
        self._context.capturing = False
        acl_graph.weak_ref_workspaces(self._tasks)

    def replay(self, attention: StepAttention) -> None:
        def update(stream: Any) -> None:
            for rows, positions in self._positions_by_rows.items():
                acl_graph.update_full_graph_params(
                    self._backend,
                    stream,
                    self._context,
                    rows,
                    self._config,
                    self._config.speculative_config,
                    draft_attn_metadatas=[attention.by_layer(position) for position in positions],
                )

        with override_forward_context(self._context), self._own_registry():
            self._graph.replay(update)

    @contextmanager
    def _own_registry(self) -> Iterator[None]:
        shared, acl_graph._draft_graph_params = acl_graph._draft_graph_params, self._tasks
        try:
            yield
        finally:
            acl_graph._draft_graph_params = shared
