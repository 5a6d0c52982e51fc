"""Matrix products, by the fastest route that a CPU has for their shape and type."""

import torch
from torch import Tensor

from ascend_spec.emulator.device.backend import device

_HALVES = (torch.bfloat16, torch.float16)
_WORTH_WIDENING = 5  # rows. With fewer, copying the weight costs more than it saves
_EXACT_IN_FLOAT32 = 2**24 // 128**2  # terms of a sum


def matmul(x: Tensor, other: Tensor, *, out: Tensor) -> Tensor:
    """`torch.mm`, on host tensors."""
    if device.thin_matmul(x, other, out):
        return out
    if x.dtype == other.dtype == out.dtype in _HALVES and len(x) >= _WORTH_WIDENING:
        product = torch.mm(x.float(), other.float())  # most CPUs have no half-precision BLAS
        return out.resize_(product.shape).copy_(product)
    return torch.mm(x, other, out=out)


def integer_matmul(x: Tensor, other: Tensor) -> Tensor:
    """int8 by int8, as exact int32. Floats have the quicker kernels."""
    wide = torch.float32 if len(other) <= _EXACT_IN_FLOAT32 else torch.float64
    return torch.mm(x.to(wide), other.to(wide)).int()
