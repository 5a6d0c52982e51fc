"""Counts what a piece of code asks of the NPU. It works on a real one as on the emulated one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ascend_spec_graph.patching import temporarily

_ATTENTION_UPDATES = (
    "npu::npu_fused_infer_attention_score.out",
    "npu::npu_fused_infer_attention_score_v2.out",
)
# CANN's launch stub allocates and frees 8 bytes on the device at each launch of these ops.
_LAUNCHED_BY_A_STUB = "ascend_spec::"
_READS_A_VALUE = ("aten::item", "aten::_local_scalar_dense", "aten::is_nonzero", "aten::nonzero")


@dataclass
class Cost:
    ops: list[str] = field(default_factory=list)  # eager and on the NPU. Views are free
    allocations: int = 0
    uploads: int = 0
    waits: int = 0  # that block the calling thread
    attention_updates: int = 0  # not among `ops`


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _OpCounter(TorchDispatchMode):
    supports_higher_order_operators = True  # compiled code calls them, in eager steps only

    def __init__(self, cost: Cost) -> None:
        super().__init__()
        self._cost = cost

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        inputs, outputs = _tensors((args, kwargs)), _tensors(result)
        if op.name() in _ATTENTION_UPDATES:
            self._cost.attention_updates += 1
        elif not all(tensor.is_cpu for tensor in inputs + outputs):
            known = {_memory(tensor) for tensor in inputs}
            fresh = [tensor for tensor in outputs if _memory(tensor) not in known]
            # By its schema, `to` is a view even when it copies.
            if fresh or not getattr(op, "is_view", False):
                self._cost.ops.append(op.name())
                self._cost.allocations += sum(not tensor.is_cpu for tensor in fresh)
                self._cost.allocations += op.name().startswith(_LAUNCHED_BY_A_STUB)
                self._count_transfer(op, inputs, outputs, args, kwargs)
        return result

    def _count_transfer(
        self, op: OpOverload, inputs: list[Tensor], outputs: list[Tensor], args: tuple, kwargs: dict
    ) -> None:
        self._cost.waits += op.name() in _READS_A_VALUE
        if op.name().partition(".")[0] in ("aten::copy_", "aten::to", "aten::_to_copy"):
            source = inputs[1] if op.name() == "aten::copy_" else inputs[0]
            if source.is_cpu != outputs[0].is_cpu:
                names = [argument.name for argument in op._schema.arguments]
                given = dict(zip(names, args, strict=False)) | kwargs
                self._cost.uploads += source.is_cpu
                self._cost.waits += not given.get("non_blocking")


@contextmanager
def counting_cost() -> Iterator[Cost]:
    cost, npu = Cost(), torch.get_device_module("npu")

    def counted(wait: Callable[..., None]) -> Callable[..., None]:
        def call(*args: object, **kwargs: object) -> None:
            cost.waits += 1
            wait(*args, **kwargs)

        return call

    with ExitStack() as stack:
        for owner in (npu, npu.Event, npu.Stream):
            stack.enter_context(temporarily(owner, "synchronize", counted(owner.synchronize)))
        stack.enter_context(_counting_triton(cost))
        stack.enter_context(_OpCounter(cost))
        yield cost


def _counting_triton(cost: Cost) -> AbstractContextManager[object]:
    """A Triton launch, `kernel[grid](...)`, does not go through torch's dispatcher."""
    if (jit := sys.modules.get("triton.runtime.jit")) is None:
        return nullcontext()
    launcher = jit.KernelInterface.__getitem__

    def counted(kernel: Callable[..., None], grid: object) -> object:
        cost.ops.append(f"triton::{getattr(kernel, '__name__', type(kernel).__name__)}")
        return launcher(kernel, grid)

    return temporarily(jit.KernelInterface, "__getitem__", counted)


@contextmanager
def recording_collectives(log: list[tuple[str, tuple[int, ...]]]) -> Iterator[None]:
    """Notes each collective's name, and the shape of what this rank sends."""

    def recorded(name: str, sent: int) -> Callable[..., object]:
        collective = getattr(torch.distributed, name)

        def call(*args: Tensor, **kwargs: object) -> object:
            log.append((name, tuple(args[sent].shape)))
            return collective(*args, **kwargs)

        return call

    sent_argument = {"all_reduce": 0, "all_gather_into_tensor": 1, "all_to_all_single": 1}
    sent_argument |= {"broadcast": 0, "reduce_scatter_tensor": 1}
    with ExitStack() as stack:
        for name, sent in sent_argument.items():
            stack.enter_context(temporarily(torch.distributed, name, recorded(name, sent)))
        yield
