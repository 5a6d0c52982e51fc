"""Matrix products, by the fastest route that a CPU has for their shape and type."""

import torch
from torch import Tensor

from ascend_spec.emulator.device.backend import device

_HALVES = (torch.bfloat16, torch.float16)
_WORTH_WIDENING = 5  # rows. With fewer, copying the weight costs more than it saves


def matmul(x: Tensor, other: Tensor, *, out: Tensor) -> Tensor:
    """`torch.mm`, on host tensors."""
    if device.thin_matmul(x, other, out):
        return out
    if x.dtype == other.dtype == out.dtype in _HALVES and len(x) >= _WORTH_WIDENING:
        product = torch.mm(x.float(), other.float())  # most CPUs have no half-precision BLAS
        return out.resize_(product.shape).copy_(product)
    return torch.mm(x, other, out=out)
