"""Adds to a few entries of a table [rows, vocab].

Along an axis of more than 1,228,800 values, `scatter_add_` runs on the AI CPU and copies the whole
tensor. Nine rows of a large vocabulary pass that. So the table is never flattened: each row gets
equally many places, and those that only pad it get 0.
"""

import numpy as np
from torch import Tensor

from ascend_spec.hosts.common.upload import upload


class Places:
    def __init__(self, table: Tensor, rows: np.ndarray, tokens: np.ndarray) -> None:
        """One place for each pair of `rows` and `tokens`. A place may be named twice."""
        counts = np.bincount(rows, minlength=len(table))
        self._is_real = np.arange(counts.max()) < counts[:, None]
        self.pairs = np.zeros(self._is_real.shape, dtype=np.int64)  # [rows, most]: each cell's
        self.pairs[self._is_real] = np.argsort(rows, kind="stable")
        self._table, self._tokens = table, tokens[self.pairs]

    def add(self, amounts: float | np.ndarray, spared: Tensor | None = None) -> None:
        """One amount for all places, or one each. `spared` has a flag for each cell of `pairs`."""
        table = self._table
        by_cell = amounts[self.pairs] if isinstance(amounts, np.ndarray) else amounts
        added = upload(np.where(self._is_real, by_cell, 0), table.device, table.dtype)
        if spared is not None:
            added.masked_fill_(spared.view(added.shape), 0)
        table.scatter_add_(1, upload(self._tokens, table.device), added)
