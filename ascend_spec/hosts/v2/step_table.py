"""All that the host tells the device of a step. It travels in one upload, to fixed addresses."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from ascend_spec.core.step import PLAN_FIELDS, Sizes

Array = TypeVar("Array", Tensor, np.ndarray)

_UNIT = 8  # int32 values. Each part starts on a 32-byte unit, as the kernels' arguments must


@dataclass(frozen=True)
class Parts(Generic[Array]):
    """A request's slot is its row in the runner's state, which it keeps from step to step."""

    slots: Array  # [reqs * 2]: int64 values. -1 for padding
    plan: Array  # [Sizes.plan_rows, PLAN_FIELDS], for the lookup's kernel
    last_rows: Array  # [reqs]: each request's last row of position 0, rejected or not
    first_blocks: Array  # [2, rows of a block table]: the window's, at position 0 and later
    row_offsets: Array  # [K, reqs]: added to its number of keys, which copy of a query is exact


class StepTable:
    def __init__(self, sizes: Sizes, max_reqs: int, device: torch.device) -> None:
        self._shapes = [
            (2 * max_reqs,),
            (sizes.plan_rows(max_reqs), PLAN_FIELDS),
            (max_reqs,),
            (2, 2 * max_reqs + 1),  # PCP cuts a prompt in two, and padding adds a request
            (sizes.num_positions, max_reqs),
        ]
        rounded = [-(-math.prod(shape) // _UNIT) * _UNIT for shape in self._shapes]
        *self._starts, size = np.cumsum([0, *rounded]).tolist()
        self._whole = torch.zeros(size, dtype=torch.int32, device=device)
        self.on_device: Parts[Tensor] = self._cut(self._whole)

    def stage(self) -> Parts[np.ndarray]:
        """Zeros, in new pinned memory: the last step's copy may not have read its own yet."""
        self._staged = torch.zeros(len(self._whole), dtype=torch.int32, pin_memory=True)
        return self._cut(self._staged.numpy())

    def upload(self) -> None:
        self._whole.copy_(self._staged, non_blocking=True)

    def _cut(self, whole: Array) -> Parts[Array]:
        places = zip(self._starts, self._shapes, strict=True)
        return Parts(*(whole[at : at + math.prod(shape)].reshape(shape) for at, shape in places))
