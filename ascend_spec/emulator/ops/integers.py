"""The arithmetic that the quantised ops share."""

import torch
from torch import Tensor
from torch.nn.functional import silu

_EXACT_IN_FLOAT32 = 2**24 // 128**2  # terms of a sum


def round_to_int8(x: Tensor) -> Tensor:
    return x.nan_to_num(0).round_().clamp_(-128, 127).to(torch.int8)


def quantise_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """int8 rows, and the float32 scale that takes each one's largest magnitude to 127."""
    wide = x.float()
    scales = wide.abs().amax(-1) / 127
    return round_to_int8(wide / scales[..., None]), scales


def integer_matmul(x: Tensor, other: Tensor) -> Tensor:
    """int8 by int8, as exact int32. Floats have the quicker kernels."""
    wide = torch.float32 if len(other) <= _EXACT_IN_FLOAT32 else torch.float64
    return (x.to(wide) @ other.to(wide)).int()


def unpack_int4(packed: Tensor) -> Tensor:
    """Each int32 holds eight values of the last dimension, the first in its lowest bits."""
    pairs = packed.contiguous().view(torch.int8)
    return torch.stack([pairs << 4 >> 4, pairs >> 4], dim=-1).flatten(-2)


def as_float(scale: Tensor) -> Tensor:
    """An int64 scale holds a float32 in its low half."""
    return scale.int().view(torch.float32) if scale.dtype == torch.int64 else scale.float()


def swiglu(x: Tensor, limit: float) -> Tensor:
    gate, up = x.chunk(2, dim=-1)
    if limit > 0:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    return silu(gate).mul_(up)
