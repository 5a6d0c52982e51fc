"""Each position's lengths on the CPU, where the attention op needs them.

These are the formulas of the kernels, with padding made fit for attention.
"""

import functools

import numpy as np

from ascend_spec.core.step import Shape, Sizes, StepPlan


@functools.cache
def _position_numbers(count: int) -> np.ndarray:
    return np.arange(count)[:, None]


class KeyLengths:
    def __init__(
        self, sizes: Sizes, plan: StepPlan, shape: Shape, valid_counts: np.ndarray | None
    ) -> None:
        """`valid_counts` is the tokens that each request gained.

        Without it, later positions get bounds that take every draft to be accepted, and the device
        hides the excess keys.
        """
        self.sizes, self.plan, self.shape = sizes, plan, shape
        self.are_bounds = valid_counts is None
        self._padding_rows = shape.width
        limit, width = sizes.max_model_len, sizes.verify_width
        # A padding request, or one past the length limit, reads a few keys that it throws away.
        self._lengths = live = np.empty((sizes.num_positions, shape.reqs), dtype=np.int64)
        if plan.num_reqs < shape.reqs:
            self._lengths[0] = self._padding_rows
            self._lengths[1:] = width if self.are_bounds else 1
            live = self._lengths[:, : plan.num_reqs]
        np.add(plan.lengths, _position_numbers(sizes.num_positions), out=live)
        later = live[1:]
        if valid_counts is None:
            np.minimum(later, limit, out=later)
        else:
            later -= np.maximum(plan.drafts + 1 - valid_counts, 0) * (valid_counts > 0)
            later[later > limit] = 0
        if np.count_nonzero(plan.first_block):
            live[0] -= plan.skipped_keys(0, sizes.layout.span)
            later -= plan.skipped_keys(1, sizes.layout.span)
        # With bounds, attention may be given `width` rows, and each needs a key.
        np.maximum(later, width if self.are_bounds else 1, out=later)

    def query_ends(self, position: int, rows_each: int = 1) -> list[int]:
        """Where each request's rows end, padding requests included."""
        if position:
            return list(range(rows_each, rows_each * self.shape.reqs + 1, rows_each))
        padding = range(1, self.shape.reqs - self.plan.num_reqs + 1)
        last = self.plan.num_rows
        return self.plan.row_ends.tolist() + [last + n * self._padding_rows for n in padding]

    def kv_lengths(self, position: int) -> np.ndarray:
        """Over all ranks, and less the keys before the draft window."""
        return self._lengths[position]
