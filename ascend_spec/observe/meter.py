"""A worker extension that counts and times the decode steps of a drafter, ours or the stock one.

Importing it hooks the runner: the rows and collectives of a graph can be seen only at capture.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch_npu
import wrapt
from torch import Tensor
from vllm.config import CUDAGraphMode
from vllm.v1.utils import CpuGpuBuffer
from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

from ascend_spec.core.drafter import TargetBuffers
from ascend_spec.hosts.common.wrapping import around
from ascend_spec_graph.cost import counting_cost, recording_collectives

_in_graphs: dict[int, dict[str, int]] = {}  # by capture size


@contextmanager
def _counting_model_work(drafter: Any) -> Iterator[dict[str, int]]:
    work, collectives = {"draft_rows": 0}, list[Any]()

    def count_rows(model: Any, args: Any, kwargs: Any) -> None:
        work["draft_rows"] += len(args[1] if args else kwargs["positions"])

    hook = drafter.model.register_forward_pre_hook(count_rows, with_kwargs=True)
    with hook, recording_collectives(collectives):
        yield work
    work["collectives"] = len(collectives)


def _watch_captures(load: Callable[..., None], runner: Any, args: Any, kwargs: Any) -> None:
    def dummy_run(stock: Callable[..., None], **run: Any) -> None:
        with _counting_model_work(runner.drafter) as work:
            stock(**run)
        if run["aclgraph_runtime_mode"] == CUDAGraphMode.FULL:
            _in_graphs.setdefault(run["num_tokens"], work)

    load(*args, **kwargs)
    if runner.drafter:
        around(runner.drafter, "dummy_run", dummy_run)


wrapt.wrap_function_wrapper(NPUModelRunner, "load_model", _watch_captures)


def _host_clock() -> float:
    """The emulated NPU does its work on the host's thread. A real one does not."""
    counters = getattr(torch_npu, "emulator_counters", None)
    return time.perf_counter() - (counters()["device_seconds"] if counters else 0)


def _own_tensors(value: Any) -> Iterator[Tensor]:
    """Those of the drafter and of our objects within it, but not the model's or the runner's."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _own_tensors(item)
    elif isinstance(value, CpuGpuBuffer):
        yield value.gpu
    elif type(value).__module__.startswith("ascend_spec") and not isinstance(value, TargetBuffers):
        yield from _own_tensors(vars(value))


class Meter:
    model_runner: Any

    def start_metering(self, count_costs: bool) -> None:
        self._metered: list[dict[str, float]] = []
        vars(self.model_runner).pop("propose_draft_token_ids", None)
        meter = self._counted_propose if count_costs else self._timed_propose
        around(self.model_runner, "propose_draft_token_ids", meter)

    def _timed_propose(self, propose: Callable[..., Tensor], *args: Any) -> Tensor:
        start, drafts = _host_clock(), propose(*args)
        self._metered.append({"host_ms": 1000 * (_host_clock() - start)})
        return drafts

    def _counted_propose(self, propose: Callable[..., Tensor], *args: Any) -> Tensor:
        with _counting_model_work(self.model_runner.drafter) as work, counting_cost() as cost:
            drafts = propose(*args)
        if cost.attention_updates:  # it replayed the graph of the target's size
            captured = _in_graphs[args[-1].num_tokens]
            work = {name: count + captured[name] for name, count in work.items()}
        counts = {name: count for name, count in vars(cost).items() if name != "ops"}
        self._metered.append({"eager_ops": len(cost.ops), **counts, **work})
        return drafts

    def read_meter(self) -> list[dict[str, float]]:
        return self._metered

    def buffer_bytes(self) -> int:
        drafter = self.model_runner.drafter
        tensors = _own_tensors(vars(drafter) if drafter else ())
        storages = [tensor.untyped_storage() for tensor in tensors if not tensor.is_cpu]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
