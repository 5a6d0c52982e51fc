"""Where CANN's Triton goes beyond the plain one: slices of a block, and blocks of any size."""

import math
import operator
from collections.abc import Sequence
from typing import SupportsIndex

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle

from ascend_spec.emulator.placeholders import add_module

Indices = Sequence[SupportsIndex]


def _block(data: np.ndarray, dtype: tl.dtype) -> tl.tensor:
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def _window(block: tl.tensor, *bounds: Indices) -> tuple[slice, ...]:
    """`bounds` are the offsets, sizes and strides."""
    window = []
    for extent, *axis in zip(block.handle.data.shape, *bounds, strict=True):
        offset, size, stride = map(operator.index, axis)
        last = offset + (size - 1) * stride
        if not 0 <= offset <= last < extent:
            raise IndexError(f"elements {offset} to {last} lie outside a block of {extent}")
        window.append(slice(offset, last + 1, stride))
    return tuple(window)


def get_element(src: tl.tensor, indice: Indices) -> tl.tensor:
    ones = [1] * len(indice)
    data = src.handle.data[_window(src, indice, ones, ones)]
    return tl.tensor(TensorHandle(data.flatten(), src.dtype), src.dtype)


def extract_slice(ful: tl.tensor, offsets: Indices, sizes: Indices, strides: Indices) -> tl.tensor:
    return _block(ful.handle.data[_window(ful, offsets, sizes, strides)].copy(), ful.dtype)


def insert_slice(
    ful: tl.tensor, sub: tl.tensor, offsets: Indices, sizes: Indices, strides: Indices
) -> tl.tensor:
    data, window = ful.handle.data.copy(), _window(ful, offsets, sizes, strides)
    if (sub.dtype, sub.handle.data.shape) != (ful.dtype, data[window].shape):
        raise TypeError(f"{sub.type} does not fit a {data[window].shape} slice of {ful.type}")
    data[window] = sub.handle.data
    return _block(data, ful.dtype)


def _arange(semantic: TritonSemantic, start: int, end: int) -> tl.tensor:
    if not (isinstance(start, int) and isinstance(end, int) and start < end):
        raise ValueError("arange takes two constants, of which the second is the greater")
    return _block(np.arange(start, end, dtype=np.int32), tl.int32)


def _count_elements(shape: Sequence[int]) -> int:
    if not all(isinstance(extent, int) for extent in shape):
        raise TypeError("a block's shape must be constant")
    if (count := math.prod(shape)) > tl.TRITON_MAX_TENSOR_NUMEL:
        raise ValueError(f"a block of {count} elements exceeds {tl.TRITON_MAX_TENSOR_NUMEL}")
    return count


def install() -> None:
    slicing = {op.__name__: op for op in (get_element, extract_slice, insert_slice)}
    for op in slicing.values():  # else Triton cannot hash a kernel that calls one
        op.__triton_builtin__ = True  # type: ignore[union-attr]
    add_module("triton.language.extra.cann.extension", **slicing)
    TritonSemantic.arange = _arange
    tl.core.validate_block_shape = _count_elements
