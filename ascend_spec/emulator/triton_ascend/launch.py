"""A Triton launch is a task of the current stream, so capture, replay and ordering hold for it."""

import functools
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import triton.language as tl
from torch import Tensor
from triton.runtime import interpreter as stock

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.dispatch import Operands
from ascend_spec.emulator.device.work import DeviceError
from ascend_spec.emulator.triton_ascend.interpreter import builder

Arguments = dict[str, object]
Grid = Sequence[int] | Callable[[Arguments], Sequence[int]]

_MOST_PROGRAMS = 65535
_GRANULE = 512  # bytes. Every allocation is a multiple of it

launched: Counter[str] = Counter()  # by kernel, captured launches among them

_signature = functools.cache(inspect.signature)


def _bind(function: Callable[..., None], args: tuple, kwargs: Arguments) -> Arguments:
    """Other keywords are options for the compiler."""
    signature = _signature(function)
    known = {name: value for name, value in kwargs.items() if name in signature.parameters}
    bound = signature.bind(*args, **known)
    bound.apply_defaults()
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in bound.arguments.items()}


def _extents(name: str, grid: Grid, arguments: Arguments) -> list[int]:
    extents = [int(extent) for extent in (grid(arguments) if callable(grid) else grid)]
    if len(extents) > 3 or min(extents) < 1 or math.prod(extents) > _MOST_PROGRAMS:
        raise DeviceError(
            f"{name}: a grid has 1 to {_MOST_PROGRAMS} programs on up to 3 axes, not {extents}"
        )
    return [*extents, 1, 1][:3]


def _allocation(tensor: Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(
        storage.data_ptr(), storage.data_ptr() + -(-storage.nbytes() // _GRANULE) * _GRANULE
    )


def _kernel_value(value: object, parameter: inspect.Parameter) -> object:
    if "constexpr" in str(parameter.annotation):
        return value
    if isinstance(value, bool | float):
        return stock.interpreter_semantic.scalar_constant(
            value, tl.int1 if isinstance(value, bool) else tl.float32
        )
    return stock._implicit_cvt(value)


def _interpret(kernel: stock.InterpretedFunction, extents: list[int], arguments: Arguments) -> None:
    parameters, program = _signature(kernel.fn).parameters, kernel.rewrite()
    values = {name: _kernel_value(value, parameters[name]) for name, value in arguments.items()}
    builder.allocations = [_allocation(x) for x in arguments.values() if isinstance(x, Tensor)]
    builder.set_grid_dim(*extents)
    try:
        with np.errstate(all="ignore"):  # masked lanes divide by zero, and no device minds
            for index in itertools.product(*map(range, extents)):
                builder.set_grid_idx(*index)
                program(**values)
    except Exception as error:  # whatever the compiler, or the device, would have refused
        raise RuntimeError(str(error)) from error


def _launch(
    kernel: stock.InterpretedFunction, /, *args: object, grid: Grid, warmup: bool, **kwargs: object
) -> None:
    if warmup:  # that only compiles
        return
    operands = Operands(f"triton::{kernel.__name__}")
    arguments = _bind(kernel.fn, args, kwargs)
    extents = _extents(operands.name, grid, arguments)
    aliases = {name: operands(value) for name, value in arguments.items()}
    launched[kernel.__name__] += 1
    streams.launch(operands.task(lambda: _interpret(kernel, extents, aliases)))


def install() -> None:
    stock.InterpretedFunction.run = _launch
