"""Drafts from a request's own text. The device keeps the text, searches it and chooses.

The host only says which row of the history is whose, and uploads the text of a request that joins.
"""

from collections.abc import Callable, Sequence, Set

import numpy as np
import torch
from torch import Tensor

from ascend_spec import ops
from ascend_spec.core.buffers import DraftBuffers, TargetBuffers
from ascend_spec.core.stats import SourceCounts
from ascend_spec.core.step import Shape, Sizes

REACH = 32768  # the latest tokens of a request that are searched
NO_ROW = -1
# Places in a row of the history. The kernels' launch.h has the layout.
_LENGTH, _FIXED_MATCH, _MATCH, _LOOKUP_GUESSES, HEADER = 0, 1, 3, 28, 43
_SOURCES = ("model", "lookup")


class Lookup:
    def __init__(self, sizes: Sizes, max_reqs: int, device: torch.device) -> None:
        self._sizes, self._reach = sizes, min(REACH, sizes.max_model_len)
        row_size = HEADER + 2 * self._reach
        self.history = torch.zeros(max_reqs, row_size, dtype=torch.int32, device=device)
        self.tallies = torch.zeros(max_reqs, 2, len(_SOURCES), dtype=torch.int64, device=device)
        self.fixed_match = 0  # a benchmark's baseline: see reference/lookup.py
        self._row_of: dict[str, int] = {}  # the requests that gained tokens in the last step
        self._names: list[str | None] = []
        self._rows = np.zeros(0, dtype=np.int32)

    def place(
        self, names: list[str | None], restarted: Set[str], text: Callable[[int], Sequence[int]]
    ) -> np.ndarray:
        """Each request's row of the history. None stands for one in the middle of its prompt.

        A request that missed the last step, or has `restarted`, gets its row written afresh from
        `text(its index)`: the tokens that it had before this step's drafts.
        """
        if names == self._names and not restarted:
            return self._rows
        staying = (self._row_of.keys() - restarted).intersection(names)
        self._row_of = {name: self._row_of[name] for name in staying}
        free = sorted(set(range(len(self.history))) - set(self._row_of.values()))
        for index, name in enumerate(names):
            if name is not None and name not in staying:
                self._row_of[name] = free.pop()
                self._upload(self._row_of[name], text(index)[-self._reach :])
        self._names = names
        self._rows = np.array([NO_ROW if n is None else self._row_of[n] for n in names], np.int32)
        return self._rows

    def _upload(self, row: int, tokens: Sequence[int]) -> None:
        """The kernel reads no further than the length, so nothing of the last owner shows."""
        staged = torch.zeros(HEADER + len(tokens), dtype=torch.int32, pin_memory=True)
        values = staged.numpy()
        values[_LENGTH], values[_FIXED_MATCH] = len(tokens), self.fixed_match
        # Any of these may become a draft, and an image's placeholder can lie past the vocabulary.
        values[HEADER:] = np.clip(tokens, 0, self._sizes.vocab_size - 1)
        self.history[row, : len(staged)].copy_(staged, non_blocking=True)

    def publish(self, b: DraftBuffers, target: TargetBuffers, shape: Shape) -> None:
        torch.ops.ascend_spec.lookup_drafts(
            *(b.plan, b.next_ids, b.rejected, target.input_ids, b.tokens),
            *(self.history, self.tallies, b.drafts),
            num_reqs=shape.reqs,
            cores=ops.vector_cores(),
        )

    def latest_guesses(self) -> Tensor:
        """[reqs, K], chosen or not, and -1 where there was no match. For a trace of the step."""
        headers = torch.stack([self.history[row, :HEADER] for row in self._rows.tolist()])
        guesses = headers[:, _LOOKUP_GUESSES:][:, : self._sizes.num_positions]
        return guesses.masked_fill(headers[:, _MATCH, None] == 0, -1)

    def counts(self) -> SourceCounts:
        """It waits for the step that is on the device."""
        totals = self.tallies.cpu().sum(dim=0).tolist()
        drafted, accepted = (dict(zip(_SOURCES, each, strict=True)) for each in totals)
        return {"drafted_tokens": drafted, "accepted_tokens": accepted}
