"""One graph of all draft positions, and the updates of its attention tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from vllm.forward_context import get_forward_context
from vllm.platforms import current_platform
from vllm_ascend.compilation import acl_graph

from ascend_spec.core.plan import Shape
from ascend_spec.graph.updatable import UpdatableGraph
from ascend_spec.hosts.v1.draft_model import MetadataSource


class DraftGraph:
    """Captures `draft`. It and `replay` run inside the drafter's forward context."""

    def __init__(
        self, draft: Callable[[], None], shape: Shape, num_positions: int, backend: Any, runner: Any
    ) -> None:
        self._backend, self._config = backend, runner.vllm_config
        # The backend files its tasks by row count, in one registry for all graphs. The later
        # positions of this graph have the row count of another's first, so each has its own.
        self._positions_by_rows = {shape.rows: range(1), shape.reqs: range(1, num_positions)}
        self._tasks = acl_graph.GraphParams(
            events={rows: [] for rows in self._positions_by_rows},
            workspaces=dict.fromkeys(self._positions_by_rows),
            handles={rows: [] for rows in self._positions_by_rows},
            attn_params={rows: [] for rows in self._positions_by_rows},
        )
        get_forward_context().capturing = True
        with self._own_registry():
            # The target's update stream, so that the two graphs' updates stay in order.
            pool = current_platform.get_global_graph_pool()
            self._graph = UpdatableGraph(draft, pool, runner.update_stream)
        acl_graph.weak_ref_workspaces(self._tasks)

    def replay(self, metadata_at: MetadataSource) -> None:
        def update(stream: Any) -> None:
            # Position 0 first: it can run while the later positions' lengths reach the host.
            for rows, positions in self._positions_by_rows.items():
                if positions:
                    acl_graph.update_full_graph_params(
                        self._backend,
                        stream,
                        get_forward_context(),
                        rows,
                        self._config,
                        self._config.speculative_config,
                        draft_attn_metadatas=[metadata_at(position) for position in positions],
                    )

        with self._own_registry():
            self._graph.replay(update)

    @contextmanager
    def _own_registry(self) -> Iterator[None]:
        shared, acl_graph._draft_graph_params = acl_graph._draft_graph_params, self._tasks
        try:
            yield
        finally:
            acl_graph._draft_graph_params = shared
