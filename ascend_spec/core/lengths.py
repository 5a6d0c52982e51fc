"""Each position's lengths on the host, where the attention op needs them.

These are the formulas of ops/kernels/accept_tokens.cpp, with padding made fit for attention.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ascend_spec.core.plan import Shape, StepPlan


class HostLengths:
    def __init__(
        self,
        plan: StepPlan,
        shape: Shape,
        max_model_len: int,
        fetch_valid_counts: Callable[[], np.ndarray],
    ) -> None:
        """`fetch_valid_counts` may block, so it is called as late as possible, or never."""
        self._plan, self._shape = plan, shape
        self._max_model_len = max_model_len
        self._fetch_valid_counts = fetch_valid_counts

    def query_ends(self, position: int) -> list[int]:
        if position:
            return list(range(1, self._shape.reqs + 1))
        return np.cumsum(self._padded(self._plan.local_rows, 0)).tolist()

    def kv_lengths(self, position: int) -> np.ndarray:
        """Over all ranks. A row past the length limit reads one key, as a padding row does."""
        if position == 0:
            return self._padded(self._plan.lengths, 0)
        lengths = self._accepted + position
        return self._padded(np.where(lengths <= self._max_model_len, lengths, 1), position)

    @cached_property
    def _accepted(self) -> np.ndarray:
        """Tokens of each request that survived verification."""
        plan = self._plan
        if not plan.drafts.any():
            return plan.lengths
        valid = self._fetch_valid_counts()
        return plan.lengths - np.where(valid > 0, np.maximum(plan.drafts + 1 - valid, 0), 0)

    def _padded(self, live: np.ndarray, position: int) -> np.ndarray:
        """A padding request attends to as many keys of block 0 as it has rows."""
        padded = np.full(self._shape.reqs, self._shape.rows_at(position) // self._shape.reqs)
        padded[: len(live)] = live
        return padded
