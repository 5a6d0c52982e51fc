"""Each position's lengths on the host, where the attention op needs them.

These are the formulas of ops/kernels, with padding made fit for attention.
"""

from dataclasses import dataclass

import numpy as np

from ascend_spec.core.plan import Shape, StepPlan


@dataclass(frozen=True)
class HostLengths:
    plan: StepPlan
    shape: Shape
    num_positions: int
    max_model_len: int
    span: int  # tokens in one block on every rank
    # Tokens that each request gained. Without them, later positions get bounds that take every
    # draft to be accepted, and the device hides the excess keys.
    valid_counts: np.ndarray | None

    @property
    def are_bounds(self) -> bool:
        return self.valid_counts is None

    def query_ends(self, position: int, rows_each: int = 1) -> list[int]:
        if position:
            return list(range(rows_each, rows_each * self.shape.reqs + 1, rows_each))
        return np.cumsum(self._padded(self.plan.local_rows, self._padding_rows)).tolist()

    def kv_lengths(self, position: int) -> np.ndarray:
        """Over all ranks, and less the keys before the draft window.

        A padding request, or one past the length limit, reads a few keys that it throws away.
        """
        plan = self.plan
        skipped = plan.first_blocks(position) * self.span
        if position == 0:
            return self._padded(plan.lengths - skipped, self._padding_rows)
        if self.valid_counts is None:
            rows = self.num_positions + 1  # attention may be given this many, and each needs a key
            bounds = np.minimum(plan.lengths + position, self.max_model_len) - skipped
            return self._padded(np.maximum(bounds, rows), rows)
        rejected = np.where(self.valid_counts > 0, plan.drafts + 1 - self.valid_counts, 0)
        lengths = plan.lengths - np.maximum(rejected, 0) + position
        return self._padded(np.where(lengths <= self.max_model_len, lengths - skipped, 1), 1)

    @property
    def _padding_rows(self) -> int:
        return self.shape.rows // self.shape.reqs

    def _padded(self, live: np.ndarray, value: int) -> np.ndarray:
        padded = np.full(self.shape.reqs, value)
        padded[: len(live)] = live
        return padded
