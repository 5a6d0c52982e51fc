"""HCCL, carried by gloo. A collective is a task on the current stream, so graphs capture it."""

from collections.abc import Callable
from datetime import timedelta
from typing import NoReturn, cast

import torch.distributed as dist
from torch import Tensor

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.counters import counts
from ascend_spec.emulator.device.dispatch import Operands, is_npu
from ascend_spec.emulator.device.work import DeviceError


class _Queued(dist.Work):
    """Stream order already puts later work behind the collective, so there is nothing to await."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True


class ProcessGroupHCCL(dist.ProcessGroup):
    class Options:
        def __init__(self) -> None:
            self.hccl_config: dict[str, object] = {}

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        # It has a group's collectives, though torch's stubs leave them out.
        self._gloo = cast(dist.ProcessGroup, dist.ProcessGroupGloo(store, rank, size, timeout))
        self._name = ""

    def getBackendName(self) -> str:
        return "hccl"

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        pass

    @property
    def group_name(self) -> str:  # type: ignore[override]
        return self._name

    def _get_backend(self, device: object) -> "ProcessGroupHCCL":  # type: ignore[override]
        return self

    def get_hccl_comm_name(self, rank: int, init_comm: bool = True) -> str:
        return self._name

    def _launch(self, name: str, start: Callable[..., dist.Work], *tensors: Tensor) -> _Queued:
        operands = Operands(f"hccl::{name}")
        if not all(is_npu(tensor) and tensor.is_contiguous() for tensor in tensors):
            raise DeviceError(f"{operands.name}: tensors must be contiguous and on the NPU")
        aliases = [operands(tensor) for tensor in tensors]
        counts.collectives += streams.Runtime.capture is None
        streams.launch(operands.task(lambda: start(*aliases).wait(), collective=True))
        return _Queued()

    def allreduce(self, tensors: list[Tensor], opts: dist.AllreduceOptions) -> _Queued:  # type: ignore[override]
        return self._launch("all_reduce", lambda x: self._gloo.allreduce([x], opts), *tensors)

    def broadcast(self, tensors: list[Tensor], opts: dist.BroadcastOptions) -> _Queued:  # type: ignore[override]
        return self._launch("broadcast", lambda x: self._gloo.broadcast([x], opts), *tensors)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: object) -> _Queued:  # type: ignore[override]
        def start(source: Tensor, *parts: Tensor) -> dist.Work:
            return self._gloo.allgather([list(parts)], [source])

        return self._launch("all_gather", start, *inputs, *outputs[0])

    def all_gather_single(self, output: Tensor, source: Tensor, opts: object = None) -> _Queued:
        parts = output.view(self.size(), -1).unbind()
        return self.allgather([list(parts)], [source.view(-1)], opts)

    def all_to_all_single(  # type: ignore[override]
        self,
        output: Tensor,
        source: Tensor,
        output_sizes: list[int],
        input_sizes: list[int],
        opts: dist.AllToAllOptions,
    ) -> _Queued:
        def start(into: Tensor, sent: Tensor) -> dist.Work:
            return self._gloo.alltoall_base(into, sent, output_sizes, input_sizes, opts)

        return self._launch("all_to_all", start, output, source)

    def reduce_scatter_single(
        self, output: Tensor, source: Tensor, opts: dist.ReduceScatterOptions
    ) -> _Queued:
        def start(into: Tensor, sent: Tensor) -> dist.Work:
            total = sent.clone()
            work = self._gloo.allreduce([total], opts.reduceOp)
            work.wait()
            into.view(-1).copy_(total.view(self.size(), -1)[self.rank()])
            return work

        return self._launch("reduce_scatter", start, output, source)

    # The names that torch 2.10 calls.
    _reduce_scatter_base = reduce_scatter_single  # type: ignore[assignment]
    _allgather_base, alltoall_base = all_gather_single, all_to_all_single  # type: ignore[assignment]

    def barrier(self, opts: object = None) -> _Queued:
        queued = self._launch("barrier", self._gloo.barrier)
        streams.drain_current_stream("hccl::barrier")
        return queued


def _lacking(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"the emulated NPU does not implement hccl::{name}")

    return refuse


def register() -> None:
    lacking = "alltoall gather recv reduce reduce_scatter scatter send"
    for name in lacking.split():
        setattr(ProcessGroupHCCL, name, _lacking(name))
    dist.Backend.register_backend("hccl", ProcessGroupHCCL, devices=["npu"])
    setattr(dist, "is_hccl_available", lambda: True)  # noqa: B010
