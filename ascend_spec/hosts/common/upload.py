"""Values from the CPU to the device, without making the CPU wait."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def upload(values: ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Through new pinned memory, which no later step can overwrite before the copy has run."""
    return (
        torch.as_tensor(np.asarray(values), dtype=dtype, device="cpu")
        .pin_memory()
        .to(device, non_blocking=True)
    )
