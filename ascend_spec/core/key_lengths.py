"""Each position's lengths on the host, where the attention op needs them.

These are the formulas of ops/kernels, with padding made fit for attention.
"""

import numpy as np

from ascend_spec.core.step import Shape, StepPlan


class HostLengths:
    def __init__(
        self,
        plan: StepPlan,
        shape: Shape,
        num_positions: int,
        max_model_len: int,
        span: int,
        valid_counts: np.ndarray | None,
    ) -> None:
        """`span` is the tokens in one block on every rank.

        `valid_counts` is the tokens that each request gained. Without it, later positions get
        bounds that take every draft to be accepted, and the device hides the excess keys.
        """
        self.plan, self.shape, self.num_positions, self.span = plan, shape, num_positions, span
        self.are_bounds = valid_counts is None
        self._padding_rows = shape.rows // shape.reqs
        # A padding request, or one past the length limit, reads a few keys that it throws away.
        self._lengths = np.empty((num_positions, shape.reqs), dtype=np.int64)
        self._lengths[0] = self._padding_rows
        self._lengths[1:] = num_positions + 1 if self.are_bounds else 1
        live, skipped = self._lengths[:, : plan.num_reqs], plan.first_block * span
        # A prompt chunk's rows reach back before any window, so position 0 has one only to verify.
        live[0] = plan.lengths - skipped * (plan.drafts > 0)
        later = plan.lengths + np.arange(1, num_positions)[:, None]
        if valid_counts is None:  # attention may be given K + 1 rows, and each needs a key
            live[1:] = np.maximum(np.minimum(later, max_model_len) - skipped, num_positions + 1)
        else:
            later -= np.maximum(plan.drafts + 1 - valid_counts, 0) * (valid_counts > 0)
            live[1:] = np.where(later <= max_model_len, later - skipped, 1)

    def query_ends(self, position: int, rows_each: int = 1) -> list[int]:
        if position:
            return list(range(rows_each, rows_each * self.shape.reqs + 1, rows_each))
        padding = range(1, self.shape.reqs - self.plan.num_reqs + 1)
        last = self.plan.num_rows
        return self.plan.row_ends.tolist() + [last + n * self._padding_rows for n in padding]

    def kv_lengths(self, position: int) -> np.ndarray:
        """Over all ranks, and less the keys before the draft window."""
        return self._lengths[position]
