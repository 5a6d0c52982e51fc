"""Which keys each draft position attends to.

The host gives a later position L + j keys, as if every draft had been accepted. It gets E + j here,
less those before the draft window. The letters are those of ascend_spec.core.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.step import Shape, Sizes, StepPlan
from ascend_spec.hosts.v2.step_table import Parts


class Lengths(NamedTuple):
    """The two lists that the attention op takes from the host. Each has an entry a request."""

    query_ends: list[int]
    keys: list[int]


class DraftKeys:
    def __init__(self, table: Parts[Tensor], seq_lens: Tensor, uses_bounds: bool) -> None:
        """The host's kernels keep `seq_lens` at E + j, on the device."""
        self._table, self._seq_lens, self._uses_bounds = table, seq_lens, uses_bounds
        self.position = 0  # whose forward pass is running, or is being captured

    def begin(
        self, sizes: Sizes, plan: StepPlan, rows: np.ndarray, staged: Parts[np.ndarray]
    ) -> None:
        """`rows` has the request of each row of this rank's block table at position 0."""
        self.sizes, self.plan = sizes, plan
        if sizes.window is not None:
            plan.narrow_to(sizes.window, sizes.layout.span)
            # A prompt chunk's rows reach back before any window, so only a verifying one has it.
            staged.first_blocks[0, : len(rows)] = (plan.first_block * (plan.drafts > 0))[rows]
            staged.first_blocks[1, : plan.num_reqs] = plan.first_block
        self._skipped = staged.first_blocks * sizes.layout.span
        self.count(None)
        if self._uses_bounds:
            width, reqs = sizes.verify_width, len(self._seq_lens)
            last_copies = np.arange(width - 1, reqs * width, width) - self._skipped[1, :reqs]
            for position in range(1, sizes.num_positions):
                staged.row_offsets[position] = last_copies - self.later.kv_lengths(position)

    def count(self, valid_counts: np.ndarray | None) -> None:
        """Without the tokens that each request gained, the later positions get bounds."""
        reqs = len(self._seq_lens)
        shape = Shape(reqs * self.sizes.verify_width, reqs)
        self.later = KeyLengths(self.sizes, self.plan, shape, valid_counts)

    def copies(self, position: int) -> int:
        """Of each query. With bounds, one of them sees exactly the right keys."""
        return self.sizes.verify_width if position and self._uses_bounds else 1

    def lengths(self, position: int, stock: Lengths) -> Lengths:
        reqs = len(stock.keys)
        if position:
            return self.later_lengths(position, reqs)
        if self.sizes.window is None:
            return stock
        # A rank with no request has a row of no keys, in the name of the first request.
        return Lengths(stock.query_ends, (stock.keys - self._skipped[0, :reqs]).clip(0).tolist())

    def later_lengths(self, position: int, reqs: int) -> Lengths:
        step = self.copies(position)
        ends = list(range(step, step * reqs + 1, step))
        return Lengths(ends, self.later.kv_lengths(position)[:reqs].tolist())

    # Device work of the running position, which a graph captures.

    def block_table(self, stock: Tensor) -> Tensor:
        """Each row starts at its window."""
        if self.sizes.window is None:
            return stock
        rows, width = stock.shape
        first = self._table.first_blocks[min(self.position, 1), :rows, None]
        columns = torch.arange(width, device=stock.device) + first
        return stock.gather(1, columns.clamp_max_(width - 1))

    def exact_rows(self, reqs: int) -> Tensor:
        """Among all copies of the queries. Padding takes any."""
        rows = self._table.row_offsets[self.position, :reqs] + self._seq_lens[:reqs]
        return rows.clamp_(0, reqs * self.sizes.verify_width - 1)
