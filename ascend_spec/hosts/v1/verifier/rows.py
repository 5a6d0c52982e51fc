"""Where each request lies in a step's logits, and in the grid of tokens that the step returns."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID

from ascend_spec.hosts.common.upload import upload


class Rows:
    """A request with d drafts has d + 1 rows. Its row at depth j follows its first j drafts."""

    def __init__(
        self, known: np.ndarray, draft_counts: np.ndarray, draft_ids: Tensor | None, width: int = 0
    ) -> None:
        self.known = known  # [reqs] tokens before the drafts, the prompt included
        self.draft_counts = draft_counts  # [reqs]
        self.width = width or int(draft_counts.max()) + 1
        self.first = np.cumsum(draft_counts + 1) - draft_counts - 1  # [reqs]
        self.request = np.repeat(np.arange(len(known)), draft_counts + 1)  # [rows]
        self.depth = np.arange(len(self.request)) - self.first[self.request]  # [rows]
        self._is_ragged = len(self.request) < len(known) * self.width
        self._draft_ids = draft_ids

    def parts(self, most_rows: int) -> Iterator[tuple[slice, slice, "Rows"]]:
        """Each one's requests, their place in the logits, and their rows in a grid as wide."""
        ends, start = self.first + self.draft_counts + 1, 0
        while start < len(ends):
            end = int(np.searchsorted(ends, self.first[start] + most_rows, side="right"))
            own, first, last = slice(start, end), int(self.first[start]), int(ends[end - 1])
            ids = None if self._draft_ids is None else self._draft_ids[first - start : last - end]
            part = Rows(self.known[own], self.draft_counts[own], ids, self.width)
            yield own, slice(first, last), part
            start = end

    def spread(self, by_request: ArrayLike) -> np.ndarray:
        """[..., reqs] to [..., rows]."""
        return np.asarray(by_request).take(self.request, axis=-1)

    @cached_property
    def cells(self) -> np.ndarray:
        """[reqs, width]: the row behind each cell of the grid. A short request repeats its last."""
        return self.first[:, None] + np.minimum(np.arange(self.width), self.draft_counts[:, None])

    def as_grid(self, by_row: Tensor) -> Tensor:
        """[rows] to [reqs, width]."""
        return take(by_row, self.cells.ravel()).view(-1, self.width)

    @cached_property
    def drafts(self) -> Tensor:
        """[reqs, width - 1], with -1 where there is none. Only for a step that has drafts."""
        ids, counts, depths = self._draft_ids, self.draft_counts[:, None], np.arange(self.width - 1)
        assert ids is not None
        if self._is_ragged:
            starts = np.cumsum(counts, axis=0) - counts
            places = np.where(depths < counts, starts + depths, len(ids)).ravel()
            ids = take(torch.nn.functional.pad(ids, (0, 1), value=PLACEHOLDER_TOKEN_ID), places)
        return ids.view(-1, self.width - 1)


def take(values: Tensor, places: np.ndarray) -> Tensor:
    """`values[places]`. It launches nothing, and returns no copy, if that would change nothing."""
    if np.array_equal(places, np.arange(len(values))):
        return values
    return values.index_select(0, upload(places, values.device))
