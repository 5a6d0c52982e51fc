"""A graph whose CPU-side arguments are supplied after each launch."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class GraphResources:
    pool: tuple[int, int] | None  # the handle of memory that is shared with other graphs
    update_stream: torch.Stream


class UpdatableGraph:
    """Captures `work`, whose updatable tasks each wait for an external event.

    The graph holds addresses only: the caller keeps alive whatever `work` touched.
    """

    def __init__(
        self,
        work: Callable[[], None],
        resources: GraphResources,
        graph: Any = None,
        capturing: Callable[..., AbstractContextManager[object]] | None = None,
    ) -> None:
        """A runner may have its own subclass of NPUGraph, and its own `torch.npu.graph`."""
        self._npu = torch.get_device_module("npu")
        self._graph = self._npu.NPUGraph() if graph is None else graph
        self._update_stream = resources.update_stream
        with (capturing or self._npu.graph)(self._graph, pool=resources.pool):
            work()

    def replay(self, update: Callable[[torch.Stream], None]) -> None:
        """`update(stream)` must reissue every updatable task, and record its event."""
        # Without this, an update could land on a task that the previous replay has yet to run.
        # It comes before the launch, because the graph in turn waits for the updates.
        self._update_stream.wait_stream(self._npu.current_stream())
        self._graph.replay()
        update(self._update_stream)
