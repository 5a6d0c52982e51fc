"""A Triton launch is a task of the current stream, so capture, replay and ordering hold for it."""

import functools
import inspect
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import triton.language as tl
from torch import Tensor
from triton.runtime import interpreter as stock
from triton.runtime.jit import JITFunction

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


@functools.cache
def _program(function: Callable[..., object]) -> Callable[..., object]:
    return stock.FunctionRewriter(function).rewrite_ast()


def _bind(function: Callable[..., None], args: tuple, kwargs: Arguments) -> Arguments:
    """Other keywords are options for the compiler."""
    signature = _signature(function)
    known = {name: value for name, value in kwargs.items() if name in signature.parameters}
    bound = signature.bind(*args, **known)
    bound.apply_defaults()
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in bound.arguments.items()}


def _extents(name: str, grid: Grid, arguments: Arguments) -> list[int]:
    extents = [int(extent) for extent in (grid(arguments) if callable(grid) else grid)]
    most = math.inf if os.environ.get("TRITON_ALL_BLOCKS_PARALLEL") == "1" else _MOST_PROGRAMS
    if len(extents) > 3 or min(extents) < 1 or math.prod(extents) > most:
        raise DeviceError(f"{name}: a grid has 1 to {most} programs on up to 3 axes, not {extents}")
    return [*extents, 1, 1][:3]


def _allocation(tensor: Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(
        storage.data_ptr(), storage.data_ptr() + -(-storage.nbytes() // _GRANULE) * _GRANULE
    )


def _kernel_value(value: object) -> object:
    if isinstance(value, bool | float):
        return stock.interpreter_semantic.scalar_constant(
            value, tl.int1 if isinstance(value, bool) else tl.float32
        )
    return stock._implicit_cvt(value)


class Kernel(JITFunction):
    """What `triton.jit` returns. Dynamo and the host take it for one that Triton would compile."""

    def __call__(self, *args: object, **kwargs: object) -> object:
        """A call from within another kernel."""
        return _program(self.fn)(*args, **kwargs)

    def run(self, *args: object, grid: Grid, warmup: bool, **kwargs: object) -> None:
        if warmup:  # that only compiles
            return
        operands = Operands(f"triton::{self.__name__}")
        arguments = _bind(self.fn, args, kwargs)
        extents = _extents(operands.name, grid, arguments)
        aliases = {name: operands(value) for name, value in arguments.items()}
        launched[self.__name__] += 1
        streams.launch(operands.task(lambda: self._interpret(extents, aliases)))

    def _interpret(self, extents: list[int], arguments: Arguments) -> None:
        constants = {parameter.name for parameter in self.params if parameter.is_constexpr}
        values = {k: v if k in constants else _kernel_value(v) for k, v in arguments.items()}
        builder.allocations = [_allocation(x) for x in arguments.values() if isinstance(x, Tensor)]
        builder.set_grid_dim(*extents)
        try:
            with np.errstate(all="ignore"):  # masked lanes divide by zero, and no device minds
                for index in itertools.product(*map(range, extents)):
                    builder.set_grid_idx(*index)
                    self(**values)
        except Exception as error:  # whatever the compiler, or the device, would have refused
            raise RuntimeError(str(error)) from error


def install() -> None:
    stock.InterpretedFunction = Kernel
