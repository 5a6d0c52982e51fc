"""HCCL. A collective is a task on the current stream, so graphs capture it."""

import functools
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.dispatch import Operands, is_npu
from ascend_spec.emulator.device.exchange import CollectiveError, Exchange
from ascend_spec.emulator.device.work import DeviceError

_REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MAX": torch.maximum,
    "MIN": torch.minimum,
}

# By the name that `get_hccl_comm_name` gave, for the ops that communicate.
named: weakref.WeakValueDictionary[str, Exchange] = weakref.WeakValueDictionary()


def amount(tensor: Tensor) -> str:
    """All that HCCL knows of a tensor."""
    return f"{tensor.numel()} x {tensor.dtype}"


def _reduction(opts: dist.AllreduceOptions | dist.ReduceScatterOptions) -> str:
    name = opts.reduceOp.op.name  # type: ignore[attr-defined]
    if name not in _REDUCTIONS:
        raise NotImplementedError(f"the emulated NPU does not implement the reduction {name}")
    return name


def reduce_scatter(exchange: Exchange, call: str, source: Tensor, how: str = "SUM") -> Tensor:
    """This rank's share, flat. Ranks are reduced in order."""
    (parts,) = exchange.meet(f"{call}({how}) of {amount(source)}", source)
    shares = (part.view(exchange.size, -1)[exchange.rank] for part in parts)
    return functools.reduce(_REDUCTIONS[how], shares)


class _Queued(dist.Work):
    """Stream order already puts later work behind the collective, so there is nothing to await."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


class ProcessGroupHCCL(dist.ProcessGroup):
    class Options:
        def __init__(self) -> None:
            self.hccl_config: dict[str, object] = {}

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        world = getattr(dist.group.WORLD, "_exchange", None)
        self._exchange = Exchange(store, rank, size, timeout, world)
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
        name = f"group_name_{self._name}"
        named[name] = self._exchange
        return name

    def _launch(self, name: str, kernel: Callable[..., object], *tensors: Tensor) -> _Queued:
        operands = Operands(f"hccl::{name}")
        if not all(is_npu(tensor) and tensor.is_contiguous() for tensor in tensors):
            raise DeviceError(f"{operands.name}: tensors must be contiguous and on the NPU")
        if len({tensor.dtype for tensor in tensors}) > 1:
            raise DeviceError(f"{operands.name}: tensors must have one dtype")
        aliases = [operands(tensor) for tensor in tensors]
        streams.launch(operands.task(lambda: kernel(*aliases), collective=True))
        return _Queued()

    def allreduce(self, tensors: list[Tensor], opts: dist.AllreduceOptions) -> _Queued:  # type: ignore[override]
        how = _reduction(opts)

        def kernel(x: Tensor) -> None:
            (parts,) = self._exchange.meet(f"all_reduce({how}) of {amount(x)}", x)
            x.view(-1).copy_(functools.reduce(_REDUCTIONS[how], parts))

        return self._launch("all_reduce", kernel, *tensors)

    def broadcast(self, tensors: list[Tensor], opts: dist.BroadcastOptions) -> _Queued:  # type: ignore[override]
        root = opts.rootRank

        def kernel(x: Tensor) -> None:
            (parts,) = self._exchange.meet(f"broadcast from rank {root} of {amount(x)}", x)
            x.view(-1).copy_(parts[root])

        return self._launch("broadcast", kernel, *tensors)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: object) -> _Queued:  # type: ignore[override]
        def kernel(source: Tensor, *targets: Tensor) -> None:
            (parts,) = self._exchange.meet(f"all_gather of {amount(source)}", source)
            for target, part in zip(targets, parts, strict=True):
                target.view(-1).copy_(part)

        return self._launch("all_gather", kernel, *inputs, *outputs[0])

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> _Queued:
        return self._launch("send", lambda x: self._exchange.send(peer, amount(x), x), *tensors)

    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> _Queued:
        return self._launch("recv", lambda x: self._exchange.receive(peer, amount(x), x), *tensors)

    def _require_shares(self, name: str, whole: Tensor, share: Tensor) -> None:
        if whole.numel() != self.size() * share.numel():
            raise DeviceError(
                f"hccl::{name}: {amount(whole)} is not {self.size()} times {amount(share)}"
            )

    def all_gather_single(self, output: Tensor, source: Tensor, opts: object = None) -> _Queued:
        def kernel(into: Tensor, sent: Tensor) -> None:
            (parts,) = self._exchange.meet(f"all_gather of {amount(sent)}", sent)
            torch.cat(parts, out=into.view(-1))

        self._require_shares("all_gather", output, source)
        return self._launch("all_gather", kernel, output, source)

    def reduce_scatter_single(  # type: ignore[override]
        self, output: Tensor, source: Tensor, opts: dist.ReduceScatterOptions
    ) -> _Queued:
        how = _reduction(opts)

        def kernel(into: Tensor, sent: Tensor) -> None:
            into.view(-1).copy_(reduce_scatter(self._exchange, "reduce_scatter", sent, how))

        self._require_shares("reduce_scatter", source, output)
        return self._launch("reduce_scatter", kernel, output, source)

    def _elements(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        """What each rank gets of `tensor`, or gives to it."""
        rows = [int(count) for count in rows] or [len(tensor) // self.size()] * self.size()
        if len(rows) != self.size() or sum(rows) != len(tensor):
            raise DeviceError(f"hccl::all_to_all: {len(tensor)} rows cannot be split into {rows}")
        return [count * tensor.shape[1:].numel() for count in rows]

    def all_to_all_single(  # type: ignore[override]
        self,
        output: Tensor,
        source: Tensor,
        output_sizes: list[int],
        input_sizes: list[int],
        opts: dist.AllToAllOptions,
    ) -> _Queued:
        plan = [self._elements(source, input_sizes), self._elements(output, output_sizes)]

        def kernel(into: Tensor, sent: Tensor) -> None:
            torch.cat(self._deal(sent, plan), out=into.view(-1))

        return self._launch("all_to_all", kernel, output, source)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: object) -> _Queued:  # type: ignore[override]
        if not len(outputs) == len(inputs) == self.size():
            raise DeviceError("hccl::all_to_all: each list must have one tensor a rank")
        plan = [[tensor.numel() for tensor in side] for side in (inputs, outputs)]

        def kernel(*tensors: Tensor) -> None:
            flat = [tensor.view(-1) for tensor in tensors]
            received = self._deal(torch.cat(flat[self.size() :]), plan)
            for target, part in zip(flat[: self.size()], received, strict=True):
                target.copy_(part)

        return self._launch("all_to_all", kernel, *outputs, *inputs)

    def _deal(self, sent: Tensor, plan: list[list[int]]) -> list[Tensor]:
        """`plan` has the elements that go to each rank, and those that should come from each."""
        own = torch.tensor(plan, device="cpu")
        parts, plans = self._exchange.meet(f"all_to_all of {sent.dtype}", sent, own)
        sends, expects = torch.stack(plans).view(len(plans), 2, -1).unbind(1)
        if not sends.equal(expects.T):
            sizes = enumerate(zip(sends.tolist(), expects.tolist(), strict=True))
            calls = (f"rank {i}: sends {s} elements and expects {e}" for i, (s, e) in sizes)
            raise CollectiveError(f"the group's ranks make different calls. {'; '.join(calls)}")
        return [p.split(s)[self.rank()] for p, s in zip(parts, sends.tolist(), strict=True)]

    # The names that torch 2.10 calls.
    _allgather_base, alltoall_base = all_gather_single, all_to_all_single  # type: ignore[assignment]
    _reduce_scatter_base = reduce_scatter_single  # type: ignore[assignment]

    def barrier(self, opts: object = None) -> _Queued:
        queued = self._launch("barrier", lambda: self._exchange.meet("barrier"))
        streams.drain_current_stream("hccl::barrier")
        return queued


def _lacking(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"the emulated NPU does not implement hccl::{name}")

    return refuse


def register() -> None:
    for name in ("gather", "reduce", "reduce_scatter", "scatter"):
        setattr(ProcessGroupHCCL, name, _lacking(name))
    dist.Backend.register_backend("hccl", ProcessGroupHCCL, devices=["npu"])
    setattr(dist, "is_hccl_available", lambda: True)  # noqa: B010
