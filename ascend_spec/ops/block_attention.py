"""A block draft's attention in two parts, so that the CPU need not know what was rejected.

The attention op reads the keys that are certain, and the kernel `join_keys` adds the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ascend_spec import ops

HEAD_SIZES = (64, 128, 192, 256)
_ALL_KEYS, _BAND = 0, 4  # the attention op's `sparse_mode`


class DeviceLengths(NamedTuple):
    targets: Tensor  # [reqs]: L
    own: Tensor  # [reqs]: E and the block's rows, or 0 for padding
    positions: Tensor  # [rows]: a block starts at E


@dataclass(frozen=True)
class BlockAttention:
    """That of one layer."""

    rows: int  # of a block
    drafts: int  # K
    scale: float
    window: int | None = None  # it counts the row's own key
    is_causal: bool = False

    @property
    def narrowest_window(self) -> int:
        """In which every row still has a key that is certain."""
        return self.drafts + self.rows + 1

    def certain_keys(self, target_lengths: np.ndarray) -> np.ndarray:
        return np.maximum(target_lengths - self.drafts, 1)

    def band(self) -> dict[str, int]:
        """For the op, which takes the block for the last rows of the certain keys."""
        if self.window is None:
            return {"sparse_mode": _ALL_KEYS}
        behind = self.window - self.narrowest_window
        return {"sparse_mode": _BAND, "pre_tokens": behind, "next_tokens": self.rows}

    def join(
        self,
        query: Tensor,
        cache: tuple[Tensor, Tensor, Tensor],
        lengths: DeviceLengths,
        attended: Tensor,
        log_sums: Tensor,
    ) -> None:
        """Completes the op's `attended` in place. `cache` is the keys, values and block table."""
        torch.ops.ascend_spec.join_keys(
            *(query, *cache, *lengths, log_sums, attended),
            block_rows=self.rows,
            drafts=self.drafts,
            window=self.window or 0,
            is_causal=self.is_causal,
            scale=self.scale,
            cores=ops.vector_cores(),
        )
