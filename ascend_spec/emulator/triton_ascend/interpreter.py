"""Corrects Triton's interpreter where it departs from a compiled kernel, and guards its memory."""

import functools
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language import core  # noqa: F401  # the interpreter patches what this module can see
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter as stock
from triton.runtime.interpreter import TensorHandle

_POISON = np.array([0x7FFF7FFF7FFF7FFF], np.uint64)  # as in fresh memory
_stock_numpy_type = stock._get_np_dtype


def _numpy_type(dtype: tl.dtype) -> np.dtype:
    return np.dtype(np.uint64) if dtype.scalar.is_ptr() else _scalar_type(dtype.scalar)


@functools.cache
def _scalar_type(dtype: tl.dtype) -> np.dtype:
    """The interpreter keeps bfloat16 as uint16, and would add and multiply it as that."""
    return np.dtype(ml_dtypes.bfloat16) if dtype.is_bf16() else _stock_numpy_type(dtype)


class Builder(stock.InterpreterBuilder):
    # The addresses of the running kernel's arguments. None once it has made a pointer of its own.
    allocations: Sequence[range] | None = None

    def __init__(self) -> None:
        super().__init__()
        self.options = stock.InterpreterOptions(sanitize_overflow=False)  # slow, and for debugging

    def get_bf16(self, value: float) -> TensorHandle:
        return TensorHandle(np.array([value], ml_dtypes.bfloat16), tl.bfloat16)

    def cast_impl(self, src: TensorHandle, dst_type: tl.dtype) -> TensorHandle:
        """Rounds to nearest, where the interpreter cuts bfloat16 short."""
        return TensorHandle(src.data.astype(_numpy_type(dst_type)), dst_type.scalar)

    def binary_op(self, lhs: TensorHandle, rhs: TensorHandle, op: Callable) -> TensorHandle:
        result = super().binary_op(lhs, rhs, op)
        if result.data.dtype == bool:  # a comparison would keep the type of its operands
            result.dtype = tl.int1
        return result

    def create_int_to_ptr(self, src: TensorHandle, dst_type: tl.dtype) -> TensorHandle:
        self.allocations = None
        return super().create_int_to_ptr(src, dst_type)

    def _strays(self, pointers: TensorHandle, mask: TensorHandle) -> np.ndarray | None:
        """Which of the unmasked pointers lie outside the arguments' memory, if any do."""
        used = pointers.data[mask.data]
        if self.allocations is None or not used.size:
            return None
        first, last = int(used.min()), int(used.max())
        if any(first in span and last in span for span in self.allocations):
            return None
        strays = mask.data.copy()
        for span in self.allocations:
            strays &= (pointers.data < span.start) | (pointers.data >= span.stop)
        return strays if strays.any() else None

    def create_masked_load(
        self,
        ptrs: TensorHandle,
        mask: TensorHandle,
        other: TensorHandle | None,
        *hints: object,
        **named_hints: object,
    ) -> TensorHandle:
        """A stray load is no error: the host's samplers read element -1, and discard it."""
        if (strays := self._strays(ptrs, mask)) is not None:
            poison = np.uint64(_POISON.ctypes.data)
            ptrs = TensorHandle(np.where(strays, poison, ptrs.data), ptrs.dtype)
        return super().create_masked_load(ptrs, mask, other, *hints, **named_hints)

    def _check_store(self, pointers: TensorHandle, mask: TensorHandle) -> None:
        if self._strays(pointers, mask) is not None:
            raise IndexError("a store lies outside the memory of the kernel's arguments")

    def create_masked_store(
        self, ptrs: TensorHandle, value: TensorHandle, mask: TensorHandle, *hints: object
    ) -> None:
        self._check_store(ptrs, mask)
        super().create_masked_store(ptrs, value, mask, *hints)

    def create_atomic_rmw(
        self, op: object, ptr: TensorHandle, val: TensorHandle, mask: TensorHandle, *order: object
    ) -> TensorHandle:
        self._check_store(ptr, mask)
        return super().create_atomic_rmw(op, ptr, val, mask, *order)


class Reduction(stock.ReduceOps):
    def apply_impl(self, tensors: Sequence[tl.tensor]) -> object:
        """`tl.sort` reduces by xor, for which the interpreter would take an element at a time."""
        if self.combine_fn is not tl.standard._xor_combine:
            return super().apply_impl(tensors)
        reduced = np.bitwise_xor.reduce(tensors[0].handle.data, self.axis, keepdims=self.keep_dims)
        return self.to_tensor(reduced, tensors[0].dtype)


builder = Builder()


def install() -> None:
    stock._get_np_dtype, stock.ReduceOps = _numpy_type, Reduction
    stock.interpreter_builder, stock.interpreter_semantic = builder, TritonSemantic(builder)
    stock._patch_lang(install)  # for good: the interpreter would do it anew at each call
    stock._patch_lang = lambda function: None
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())  # int(array) is deprecated
