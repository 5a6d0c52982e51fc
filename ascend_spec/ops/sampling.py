"""The op `draw_tokens`. docs/internals/verifier.md has the method."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ascend_spec import ops

LIKELIEST, NO_MASK = -1, -1


class Setting(NamedTuple):
    """A row of the op's float32 settings. The kernels' launch.h has the same order."""

    temperature: float = 1
    log_min_p: float = -np.inf
    top_k: int = 0
    top_p: float = 1
    uniform: float = LIKELIEST
    mask_row: int = NO_MASK


def draw(
    logits: Tensor, settings: Tensor, bitmask: Tensor | None = None, kept: Tensor | None = None
) -> Tensor:
    """Int32 tokens [rows]. `kept` gets the logits in float32, with -inf for what was cut off."""
    tokens = logits.new_empty(len(logits), dtype=torch.int32)
    torch.ops.ascend_spec.draw_tokens(logits, settings, bitmask, tokens, kept, ops.vector_cores())
    return tokens


def cut_off(logits: Tensor, settings: Tensor, bitmask: Tensor | None = None) -> Tensor:
    kept = logits.new_empty(logits.shape, dtype=torch.float32)
    draw(logits, settings, bitmask, kept)
    return kept
