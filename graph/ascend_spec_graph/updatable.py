"""A graph whose host-side arguments are supplied after each launch."""

from collections.abc import Callable
from typing import Any

import torch


class UpdatableGraph:
    """Captures `work`, whose updatable tasks each wait for an external event.

    The graph holds addresses only: the caller keeps alive whatever `work` touched.
    """

    def __init__(self, work: Callable[[], None], pool: Any, update_stream: Any) -> None:
        self._npu = torch.get_device_module("npu")
        self._graph = self._npu.NPUGraph()
        self._update_stream = update_stream
        with self._npu.graph(self._graph, pool=pool):
            work()

    def replay(self, update: Callable[[Any], None]) -> None:
        """`update(stream)` must reissue every updatable task, and record its event."""
        # Without this, an update could land on a task that the previous replay has yet to run.
        # It comes before the launch, because the graph in turn waits for the updates.
        self._update_stream.wait_stream(self._npu.current_stream())
        self._graph.replay()
        update(self._update_stream)
