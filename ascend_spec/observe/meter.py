"""A worker extension that counts and times the decode steps of a drafter, ours or the stock one.

Importing it hooks the host: the rows and collectives of a graph can be seen only at capture.
"""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch_npu
from torch import Tensor, nn

from ascend_spec.core.buffers import TargetBuffers
from ascend_spec.hosts.common import adapter
from ascend_spec.ops.counts import forget_launches, last_launches
from ascend_spec_graph.cost import counting_cost, recording_collectives
from ascend_spec_graph.patching import temporarily

_watch = adapter.load("watch")
_in_graphs: dict[Hashable, dict[str, int]] = {}

Graphs = Sequence[Hashable]


@contextmanager
def _counting_model_work(model: nn.Module | None) -> Iterator[dict[str, int]]:
    work, collectives = {"draft_rows": 0}, list[tuple[str, tuple[int, ...]]]()

    def count_rows(called: nn.Module, *args: Tensor, **kwargs: Tensor) -> object:
        if called is model:  # M-RoPE's positions are [3, rows]
            work["draft_rows"] += (args[1] if args else kwargs["positions"]).shape[-1]
        return call(called, *args, **kwargs)

    kind = nn.Identity if model is None else type(model)
    call = kind.__call__  # a model that vLLM compiles as a whole runs no forward hook
    with temporarily(kind, "__call__", count_rows), recording_collectives(collectives):
        yield work
    work["collectives"] = len(collectives)


def _count_capture(capture: Callable[[], None], model: nn.Module | None, graphs: Graphs) -> None:
    with _counting_model_work(model) as work:
        capture()
    _in_graphs.setdefault(graphs[0], work)


_watch.wrap_captures(_count_capture)


def _host_clock() -> float:
    """The emulated NPU does its work on the host's thread, whose core other engines compete for.

    On a real one, a wait for the device is part of the cost, so that is timed by the wall.
    """
    if counters := getattr(torch_npu, "emulator_counters", None):
        return time.thread_time() - counters()["device_cpu_seconds"]
    return time.perf_counter()


def _step_clock() -> float:
    """For whole steps, and so with the device's work."""
    return time.process_time() if hasattr(torch_npu, "emulator_counters") else time.perf_counter()


def _own_tensors(value: object) -> Iterator[Tensor]:
    """Those of the drafter and of our objects within it, but not the model's or the runner's."""
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _own_tensors(item)
    elif type(value).__module__.startswith("ascend_spec") and not isinstance(value, TargetBuffers):
        yield from _own_tensors(vars(value))


class Meter:
    def start_metering(self, count_costs: bool) -> None:
        self._metered: list[dict[str, float]] = []
        self._metering = ExitStack()
        forget_launches()
        meter = self._counted_draft if count_costs else self._timed_draft
        self._metering.enter_context(_watch.drafting(self, meter))

    def stop_metering(self) -> list[dict[str, float]]:
        self._metering.close()
        return self._metered

    def _timed_draft(
        self, draft: Callable[[], Tensor], model: nn.Module | None, _: Graphs
    ) -> Tensor:
        start, drafts = _host_clock(), draft()
        self._metered.append({"host_ms": 1000 * (_host_clock() - start), "clock": _step_clock()})
        return drafts

    def _counted_draft(
        self, draft: Callable[[], Tensor], model: nn.Module | None, graphs: Graphs
    ) -> Tensor:
        with _counting_model_work(model) as work, counting_cost() as cost:
            drafts = draft()
        for graph in graphs if cost.attention_updates else ():  # else it replayed none
            work = {
                name: count + _in_graphs.get(graph, {}).get(name, 0) for name, count in work.items()
            }
        counts = {name: count for name, count in vars(cost).items() if name != "ops"}
        for kernel, own in last_launches().items():
            counts |= {f"{kernel}.{name}": count for name, count in own.items()}
        self._metered.append({"eager_ops": len(cost.ops), **counts, **work})
        return drafts

    def buffer_bytes(self) -> int:
        tensors = _own_tensors(_watch.drafter_members(self))
        storages = [tensor.untyped_storage() for tensor in tensors if not tensor.is_cpu]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
