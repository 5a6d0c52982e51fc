"""What the CPU knows of a step before the sampler's result: the kernels' input."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ascend_spec.core.kv_layout import KVLayout

PLAN_FIELDS = 8  # the kernels' launch.h has the layout
FROM_SAMPLER = -1


@dataclass(frozen=True)
class Sizes:
    """Fixed for the life of an engine."""

    num_positions: int  # K: the most forward passes of the draft in a step, and the most drafts
    verify_width: int  # the most rows that the target runs for a decoding request
    max_model_len: int
    vocab_size: int  # the target's
    layout: KVLayout
    window: int | None = None  # tokens that the draft looks back over


def plan_rows(reqs: int) -> int:
    """A header, a row for each request, and then their slots."""
    return 1 + reqs + -(-reqs // PLAN_FIELDS)


class Shape(NamedTuple):
    """The sizes that a graph freezes. Padding is included."""

    rows: int  # of position 0
    reqs: int  # and so the rows of each later position

    @property
    def width(self) -> int:
        """Of a step of decodes: the rows that the target verified for each."""
        return self.rows // self.reqs

    def rows_at(self, position: int) -> int:
        return self.reqs if position else self.rows


@dataclass
class StepPlan:
    """One entry a request, in batch order."""

    computed: np.ndarray  # tokens cached before this step
    scheduled: np.ndarray  # tokens of this step, drafts included
    drafts: np.ndarray  # drafts among them
    known_next: np.ndarray  # the next token of an unfinished prompt, or FROM_SAMPLER
    half_rows: np.ndarray  # rows of the head, and of the tail, of a split prefill; else 0
    # The first block that the draft attends to. With no window, it is 0 for all.
    first_block: np.ndarray = field(default_factory=lambda: np.zeros((), dtype=np.int32))
    slots: np.ndarray | None = None  # each request's row in what is kept from step to step

    def __post_init__(self) -> None:
        self.num_reqs = len(self.scheduled)
        if not self.first_block.ndim:
            self.first_block = np.zeros(self.num_reqs, dtype=np.int32)
        self.lengths = self.computed + self.scheduled  # L
        self.is_split = bool(np.count_nonzero(self.half_rows))
        # Rows of position 0 on this rank.
        self.local_rows = self.scheduled
        if self.is_split:
            self.local_rows = np.where(self.half_rows > 0, 2 * self.half_rows, self.scheduled)
        self.row_ends = self.local_rows.cumsum()
        self.row_starts = self.row_ends - self.local_rows
        self.num_rows = int(self.row_ends[-1]) if self.num_reqs else 0

    @classmethod
    def idle(cls) -> "StepPlan":
        """No request: every row is padding, and no KV is written."""
        return cls(*np.zeros((5, 0), dtype=np.int32))

    def within_window(self, sizes: Sizes) -> "StepPlan":
        """Counts back from the last token that is no draft, and on to the edge of a block."""
        if sizes.window is None:
            return self
        earliest = np.maximum(self.lengths - self.drafts - sizes.window, 0)
        return replace(self, first_block=earliest // sizes.layout.span)

    def skipped_keys(self, position: int, span: int) -> np.ndarray:
        """A prompt chunk's rows reach back before any window, so only a verifying one has it."""
        skipped = self.first_block * span
        return skipped if position else skipped * (self.drafts > 0)

    def row_offsets(self, pcp_size: int, pcp_rank: int) -> np.ndarray:
        """Where each row of a rank lies in its request's scheduled tokens. Padding is past them."""
        starts, half = (np.repeat(x, self.local_rows) for x in (self.row_starts, self.half_rows))
        row = np.arange(self.num_rows) - starts
        return row + half * np.where(row < half, pcp_rank, 2 * pcp_size - 2 - pcp_rank)

    def write_table(self, table: np.ndarray) -> None:
        """Fills [plan_rows, PLAN_FIELDS]."""
        token_starts = self.row_starts
        if self.is_split:
            token_starts = self.scheduled.cumsum() - self.scheduled
        columns = [self.row_starts, token_starts, self.computed, self.scheduled]
        columns += [self.drafts, self.known_next, self.half_rows, self.first_block]
        table[0] = 0
        table[0, 0] = self.num_reqs
        table[1 : 1 + self.num_reqs].T[:] = columns
        if self.slots is not None:
            table[1 + self.num_reqs :].reshape(-1)[: self.num_reqs] = self.slots
