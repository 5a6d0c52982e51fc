"""Defines an op from its schema, a shape function and a CPU kernel."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch._ops import OpOverloadPacket

from ascend_spec.emulator import launcher
from ascend_spec.emulator.device.dispatch import run_op
from ascend_spec.emulator.device.work import DeviceError

# float32 is this emulator's extension, for exact comparisons. The NPU's attention ops lack it.
FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32)
HALF_TYPES = (torch.float16, torch.bfloat16)

_TORCH_NPU_NAMESPACES = ("npu", "atb")
_library = functools.cache(lambda namespace: torch.library.Library(namespace, "FRAGMENT"))

# torch_npu.NAME, for each op defined
exported: dict[str, OpOverloadPacket] = {}


class ContractError(ValueError):
    pass


def require(holds: object, rule: str) -> None:
    if not holds:
        raise ContractError(rule)


def require_contiguous(**tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        require(tensor is None or tensor.is_contiguous(), f"{name} must be contiguous")


def require_whole_blocks(**caches: Tensor) -> None:
    """Only the CANN of vllm-ascend 0.35 lets the blocks of a paged cache lie apart."""
    if launcher.has_runner_v2():
        caches = {f"each block of {name}": cache[:1] for name, cache in caches.items()}
    require_contiguous(**caches)


def require_one_float_type(*tensors: Tensor) -> None:
    dtypes = {tensor.dtype for tensor in tensors}
    require(len(dtypes) == 1 and dtypes <= set(FLOAT_TYPES), f"unsupported dtypes {dtypes}")


def unwritten(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A result for a kernel to fill in part. The rest is poison, in a replay as in fresh memory."""
    return torch.full(
        shape, torch.nan if dtype.is_floating_point else torch.iinfo(dtype).max, dtype=dtype
    )


def _nothing(*args: object, **kwargs: object) -> None:
    return None


def define(
    schema: str,
    kernel: Callable[..., object],
    meta: Callable[..., object] = _nothing,
    check: Callable[..., object] = _nothing,
    launch: Callable[..., object] = run_op,
) -> None:
    """`check` sees what the host knows, at launch. `kernel` checks what lies in device memory."""
    namespace, signature = schema.split("::")
    library = _library(namespace)
    library.define(signature)
    full_name = signature.partition("(")[0]
    name, _, overload = full_name.partition(".")
    packet = getattr(getattr(torch.ops, namespace), name)
    if namespace in _TORCH_NPU_NAMESPACES:
        exported[name] = packet
    op = getattr(packet, overload or "default")

    @functools.wraps(kernel)
    def on_device(*args: object, **kwargs: object) -> object:
        try:
            check(*args, **kwargs)
        except ContractError as error:
            raise DeviceError(f"{op.name()}: {error}") from None
        return launch(op, kernel, args, kwargs)

    library.impl(full_name, on_device, "PrivateUse1")
    library.impl(full_name, meta, "Meta")


class Call(Protocol):
    """One call of an op that has many arguments: a dataclass whose fields follow the schema."""

    def check(self) -> None: ...

    def meta(self) -> object: ...

    def run(self) -> object: ...


def define_call(
    schema: str, call: Callable[..., Call], launch: Callable[..., object] = run_op
) -> None:
    """An argument that `call` lacks must keep its default, which the dispatcher leaves out."""
    known = inspect.signature(call).parameters

    def check(*args: object, **kwargs: object) -> None:
        require(kwargs.keys() <= known.keys(), f"{kwargs.keys() - known.keys()}: not emulated")
        call(*args, **kwargs).check()

    define(
        schema,
        lambda *args, **kwargs: call(*args, **kwargs).run(),
        lambda *args, **kwargs: call(*args, **kwargs).meta(),
        check,
        launch,
    )


def declare(schema: str, meta: Callable[..., object]) -> None:
    """An op that can be traced, but not run."""

    def refuse(*args: object, **kwargs: object) -> None:
        raise NotImplementedError(f"the emulated NPU does not implement {schema.partition('(')[0]}")

    define(schema, refuse, meta, check=refuse)
