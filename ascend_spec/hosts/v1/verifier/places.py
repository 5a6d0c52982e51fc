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

    def add(self, amount: float, spared: Tensor | None = None) -> None:
        """`spared` has a flag for each cell of `pairs`."""
        device = self._table.device
        amounts = upload(np.where(self._is_real, amount, 0).astype(np.float32), device)
        if spared is not None:
            amounts.masked_fill_(spared.view(amounts.shape), 0)
        self._table.scatter_add_(1, upload(self._tokens, device), amounts)
