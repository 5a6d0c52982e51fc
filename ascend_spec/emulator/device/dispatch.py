"""Turns a torch op on NPU tensors into a task that computes on CPU aliases of the same memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ascend_spec.emulator.device import slow_paths, streams
from ascend_spec.emulator.device.backend import Block, device
from ascend_spec.emulator.device.counters import counts
from ascend_spec.emulator.device.matmul import matmul
from ascend_spec.emulator.device.work import DeviceError, Task, host_execution, now

Argument = Any  # whatever an op takes or returns: only its schema knows

_CPU, _META = torch.device("cpu"), torch.device("meta")
_INDEXING = {"aten::index", "aten::_index_put_impl_"}
# The host must know the result, or its shape, so these wait for the device.
_DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_MOST_KNOWN_SHAPES = 20_000
_OFFSET_PER_RANDOM_OP = 4  # the runner rewinds a generator by this to undo one draw


def is_npu(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_cpu and not value.is_meta


def map_arguments(
    convert: Callable[[Argument], Argument], args: Sequence[Argument], kwargs: dict[str, Argument]
) -> tuple[list, dict]:
    def visit(value: Argument) -> Argument:
        if not isinstance(value, list | tuple):
            return convert(value)
        # A list of integers can have one for each request, and none needs converting.
        return list(value) if value and type(value[0]) is int else [convert(v) for v in value]

    return [visit(value) for value in args], {key: visit(value) for key, value in kwargs.items()}


def _flat(value: Argument) -> list[Argument]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _flat(item)]
    return [] if value is None else [value]


class Operands:
    """Converts an op's arguments to what its CPU kernel needs, and notes the memory they use."""

    def __init__(self, name: str, host_tensors_allowed: bool = False) -> None:
        self.name = name
        self.blocks: list[Block] = []
        self._host_tensors_allowed = host_tensors_allowed

    def __call__(self, value: Argument) -> Argument:
        if is_npu(value):
            alias, block = device.host_alias(value)
            if block is not None:
                self.blocks.append(block)
            return alias
        if isinstance(value, Tensor):
            if value.ndim and not self._host_tensors_allowed:
                raise DeviceError(
                    f"{self.name}: expected NPU tensors, but one is on {value.device}"
                )
            return value if device.is_wrapped_number(value) else value.clone()
        return _CPU if isinstance(value, torch.device) else value

    def task(self, kernel: Callable[[], object], collective: bool = False) -> Task:
        return Task(self.name, kernel, self.blocks, collective)


def _to_meta(value: Argument) -> Argument:
    if is_npu(value):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
    if isinstance(value, torch.Generator):
        return None
    return _META if isinstance(value, torch.device) else value


def _describe(value: Argument) -> object:
    """All that the shape of an op's result can depend on, as a key."""
    if isinstance(value, Tensor):
        return (
            value.shape,
            value.stride(),
            value.dtype,
            value.is_cpu and device.is_wrapped_number(value),
        )
    if isinstance(value, list | tuple):
        return tuple(map(_describe, value))
    return None if isinstance(value, torch.Generator) else (type(value), value)


_known_shapes: dict[object, tuple[Argument, dict[str, Argument]]] = {}


def _infer_shapes(
    op: OpOverload, args: list, kwargs: dict[str, Argument]
) -> tuple[Argument, dict[str, Argument]]:
    """The op's result and its keyword arguments, as meta tensors. Many Meta kernels are slow."""
    key = (op, _describe(args), _describe(list(kwargs.items())), torch.get_default_dtype())
    if key not in _known_shapes:
        if len(_known_shapes) > _MOST_KNOWN_SHAPES:
            _known_shapes.clear()
        meta_args, meta_kwargs = map_arguments(_to_meta, args, kwargs)
        _known_shapes[key] = op(*meta_args, **meta_kwargs), meta_kwargs
    return _known_shapes[key]


def _allocate_like(value: Argument) -> Argument:
    if isinstance(value, list | tuple):
        return type(value)(_allocate_like(item) for item in value)
    if value is None:
        return None
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="npu")


class _Signature:
    """What the schema says of an op's arguments and results."""

    def __init__(self, op: OpOverload) -> None:
        schema = op._schema
        self.name = op.name()
        self.indexing = schema.name in _INDEXING
        self.data_dependent = not self.indexing and bool(_DATA_DEPENDENT & set(op.tags))
        self.names = [argument.name for argument in schema.arguments]
        self.tensor_slots = [i for i, a in enumerate(schema.arguments) if str(a.type) == "Tensor"]
        self.outs = [argument.name for argument in schema.arguments if argument.is_out]
        written = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        self.allocates = any(result.alias_info is None for result in schema.returns)
        self.returned = [] if self.allocates else written[: len(schema.returns)]

    def results(self, args: list, kwargs: dict[str, Argument]) -> Argument:
        given = dict(zip(self.names, args, strict=False)) | kwargs
        found = tuple(given[name] for name in self.returned)
        return found[0] if len(found) == 1 else found or None

    def must_wait(self, args: list, kwargs: dict[str, Argument]) -> bool:
        if self.indexing:  # a mask has to be counted, and a host index copied
            return any(
                not is_npu(i) or i.dtype in (torch.bool, torch.uint8) for i in _flat(args[1])
            )
        return self.data_dependent and kwargs.get("output_size") is None


_signature = functools.cache(_Signature)


def _take_host_generator(name: str, generator: torch.Generator | None) -> torch.Generator:
    if streams.Runtime.capture:
        raise NotImplementedError(f"{name}: the emulated NPU cannot capture random ops")
    generator = generator or default_generator()
    offset = generator.get_offset()
    generator.set_offset((offset + _OFFSET_PER_RANDOM_OP) % 2**64)
    return torch.Generator().manual_seed(hash((generator.initial_seed(), offset)) % 2**63)


@functools.cache
def default_generator() -> torch.Generator:
    return torch.Generator("npu")


def run_op(
    op: OpOverload,
    kernel: Callable[..., Argument],
    args: Sequence[Argument],
    kwargs: dict[str, Argument],
    collective: bool = False,
) -> Argument:
    """Launches `kernel`, a CPU function with the signature of `op`."""
    signature, args = _signature(op), list(args)
    for slot in signature.tensor_slots:  # the dispatcher hands Python a wrapped number bare
        if slot < len(args) and isinstance(args[slot], int | float):
            args[slot] = device.wrap_number(args[slot])
    if "generator" in signature.names:
        kwargs["generator"] = _take_host_generator(signature.name, kwargs.get("generator"))
    if signature.must_wait(args, kwargs):
        return _run_blocking(signature, kernel, args, kwargs)

    unsized = [name for name in signature.outs if kwargs[name].numel() == 0]
    results = None
    if signature.allocates or unsized:
        shapes, meta_kwargs = _infer_shapes(op, args, kwargs)
        results = _allocate_like(shapes) if signature.allocates else None
        for name in unsized:
            kwargs[name].resize_(meta_kwargs[name].shape)

    operands = Operands(signature.name)
    host_args, host_kwargs = map_arguments(operands, args, kwargs)
    destinations = [operands(result) for result in _flat(results)]

    def compute() -> None:
        values = kernel(*host_args, **host_kwargs)
        if destinations:
            for destination, value in zip(destinations, _flat(values), strict=True):
                destination.copy_(value)

    streams.launch(operands.task(compute, collective))
    return results if signature.allocates else signature.results(args, kwargs)


def _run_blocking(
    signature: _Signature, kernel: Callable[..., Argument], args: list, kwargs: dict[str, Argument]
) -> Argument:
    streams.drain_current_stream(signature.name)
    counts.launches += 1
    operands = Operands(signature.name, host_tensors_allowed=signature.indexing)
    with host_execution():
        host_args, host_kwargs = map_arguments(operands, args, kwargs)
        host_kwargs |= {name: host_kwargs[name].new_empty(0) for name in signature.outs}
        operands.task(lambda: None).check_memory(now())
        values = kernel(*host_args, **host_kwargs)

    def deliver(value: Argument, destination: Tensor | None = None) -> Argument:
        if not isinstance(value, Tensor):
            return value
        destination = _allocate_like(value) if destination is None else destination
        with host_execution():
            device.host_alias(destination.resize_(value.shape))[0].copy_(value)
        return destination

    for name in signature.outs:
        deliver(host_kwargs[name], kwargs[name])
    if not signature.allocates:
        return signature.results(args, kwargs)
    return tuple(map(deliver, values)) if isinstance(values, tuple) else deliver(values)


def _histogram(x: Tensor, *args: Argument) -> Tensor:
    """The NPU's takes integers too."""
    return torch.histc(x if x.is_floating_point() else x.double(), *args)


def _batched_matmul(x: Tensor, other: Tensor, *, out: Tensor) -> Tensor:
    """aclnnBatchMatMul widens the narrower of two float types."""
    wide = torch.promote_types(x.dtype, other.dtype)
    return out.copy_(torch.bmm(x.to(wide), other.to(wide)))


def _matmul_into_type(x: Tensor, other: Tensor, dtype: torch.dtype) -> Tensor:
    """torch has it for CUDA alone, and torch_npu adds it."""
    return torch.mm(x.float(), other.float()).to(dtype)


_OWN_KERNELS: dict[OpOverload, Callable[..., Tensor]] = {
    torch.ops.aten.mm.out: matmul,
    torch.ops.aten.mm.dtype: _matmul_into_type,
    torch.ops.aten.bmm.out: _batched_matmul,
    torch.ops.aten.histc.default: _histogram,
}


@functools.cache
def _is_emulated(op: OpOverload) -> bool:
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU")
    return op.namespace == "aten" and (has_kernel or op in _OWN_KERNELS)


def fallback(op: OpOverload, *args: Argument, **kwargs: Argument) -> Argument:
    if not _is_emulated(op):
        raise NotImplementedError(f"the emulated NPU does not implement {op.name()}")
    slow_paths.check(op._schema.name, args)
    return run_op(op, _OWN_KERNELS.get(op, op), args, kwargs)
