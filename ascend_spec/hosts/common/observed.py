"""What an adapter's `watch` module shows the tools of one step."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.lookup import Lookup

# Given the work to do, the draft model, and a name for each graph that the work would capture or
# replay. The names are all there only once it is done.
DraftWrapper = Callable[[Callable[[], Tensor], nn.Module, Sequence[Hashable]], Tensor]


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


class PositionTap(Protocol):
    """Takes copies on the device of what each position of our drafter reads and gives."""

    lengths: KeyLengths | None  # of the last step
    first_read: int  # the first position whose inputs the host lets it copy

    def allocate(
        self, read: Mapping[str, Tensor], dtype: torch.dtype, lookup: Lookup | None, tokens: Tensor
    ) -> None:
        """Each of `read` is [K, the most that a position has]. `tokens` are the model's drafts."""

    def copy_inputs(self, position: int, read: Mapping[str, Tensor]) -> None: ...

    def copy_logits(self, position: int, logits: Tensor) -> None:
        """Over the draft's own vocabulary."""
