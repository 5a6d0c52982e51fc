"""What an adapter's `watch` module shows the tools of one step."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

# Given the work to do, any draft model, and a name for each graph that the work would capture or
# replay. The names are all there only once it is done.
DraftWrapper = Callable[[Callable[[], Tensor], nn.Module | None, Sequence[Hashable]], Tensor]


@dataclass(frozen=True)
class ObservedBatch:
    """One entry a request. These are copies, which later steps leave alone."""

    names: list[str]
    computed: np.ndarray
    scheduled: np.ndarray
    offered: np.ndarray  # drafts among the scheduled tokens
    mid_prompt: np.ndarray
    blocks: list[list[int]]


@dataclass(frozen=True)
class ObservedStep:
    batch: ObservedBatch
    logits: Tensor  # the target's: for each request, a row for each draft and one more
    sampled: Tensor  # [reqs, 1 or more], with -1 after a rejection
    drafts: Tensor | None  # [reqs, K]
