"""Drafts from a request's own text. The device keeps the text, searches it and chooses.

The CPU only says which row of the history is whose, and uploads the text of a request that joins.
"""

from collections.abc import Callable, Sequence, Set
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ascend_spec import ops
from ascend_spec.core.stats import SourceCounts
from ascend_spec.core.verdict import Verdict

REACH = 32768  # the latest tokens of a request that are searched
NO_ROW = -1
# Places in a row of the history. The kernels' launch.h has the layout.
_LENGTH, SOURCE, _MATCH, _MODEL_GUESSES, _LOOKUP_GUESSES, HEADER = 0, 1, 2, 12, 27, 42
_SOURCES = ("model", "lookup")
_FROM_LOOKUP = 2  # a value of SOURCE. With 0, the kernel starts the row's rates afresh


class Lookup:
    """A request's slot is its row of the history."""

    def __init__(
        self,
        max_reqs: int,
        max_model_len: int,
        vocab_size: int,
        device: torch.device,
        is_blind: bool = False,
    ) -> None:
        """`is_blind` is for sampled drafts: the choice of a source must not depend on them."""
        ops.load()
        self._reach, self._vocab_size = min(REACH, max_model_len), vocab_size
        self.is_blind = is_blind
        row_size = HEADER + 2 * self._reach
        self.history = torch.zeros(max_reqs, row_size, dtype=torch.int32, device=device)
        self.tallies = torch.zeros(max_reqs, 2, len(_SOURCES), dtype=torch.int64, device=device)
        self.rows = np.zeros(0, dtype=np.int32)  # of the last step. NO_ROW in mid-prompt

    def start(self, row: int, tokens: Sequence[int]) -> None:
        """The kernel reads no further than the length, so nothing of the last owner shows."""
        tokens = tokens[-self._reach :]
        staged = torch.zeros(HEADER + len(tokens), dtype=torch.int32, pin_memory=True)
        values = staged.numpy()
        values[_LENGTH] = len(tokens)
        # Any of these may become a draft, and an image's placeholder can lie past the vocabulary.
        values[HEADER:] = np.clip(tokens, 0, self._vocab_size - 1)
        self.history[row, : len(staged)].copy_(staged, non_blocking=True)

    def pass_over(self, row: int) -> None:
        """That row's request takes the model's drafts alone."""
        self.history[row, : SOURCE + 1].fill_(-1)

    def revise(self, verdict: Verdict, target_ids: Tensor, drafts: Tensor, guesses: int) -> None:
        """In `drafts`, [reqs, D], the model has made the first `guesses`. -1 stands for none.

        The others become the lookup's, whichever source wins.
        """
        torch.ops.ascend_spec.lookup_drafts(
            *(verdict.plan, verdict.next_ids, verdict.rejected, target_ids),
            *(self.history, self.tallies, drafts),
            num_reqs=len(drafts),
            num_guesses=guesses,
            is_blind=self.is_blind,
            cores=ops.vector_cores(),
        )

    def has_won(self, rows: Tensor) -> Tensor:
        """Whether the latest drafts of each are looked up."""
        return self.history[:, SOURCE][rows] == _FROM_LOOKUP

    def latest_guesses(self, count: int) -> tuple[Tensor, Tensor]:
        """The model's and the lookup's, each [reqs, count], with -1 for none. For a trace."""
        headers = torch.stack([self.history[row, :HEADER] for row in self.rows.tolist()])
        modelled, found = (headers[:, at : at + count] for at in (_MODEL_GUESSES, _LOOKUP_GUESSES))
        return modelled, found.masked_fill(headers[:, _MATCH, None] == 0, -1)

    def counts(self) -> Callable[[], SourceCounts]:
        """Issues their download. Call the result once the device has got that far."""
        return partial(_by_source, self.tallies.to("cpu", non_blocking=True))


def _by_source(tallies: Tensor) -> SourceCounts:
    totals = tallies.sum(dim=0).tolist()
    drafted, accepted = (dict(zip(_SOURCES, each, strict=True)) for each in totals)
    return {"drafted_tokens": drafted, "accepted_tokens": accepted}


class SlotsByName:
    """Hands out the rows of the history, for a runner whose requests have no slots."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._row_of: dict[str, int] = {}  # the requests that gained tokens in the last step
        self._names: list[str | None] = []

    def place(
        self, names: list[str | None], restarted: Set[str], text: Callable[[int], Sequence[int]]
    ) -> np.ndarray:
        """Each request's row of the history. None stands for one in the middle of its prompt.

        A request that missed the last step, or has `restarted`, gets its row written afresh from
        `text(its index)`: the tokens that it had before this step's drafts.
        """
        lookup = self._lookup
        if names == self._names and not restarted:
            return lookup.rows
        staying = (self._row_of.keys() - restarted).intersection(names)
        self._row_of = {name: self._row_of[name] for name in staying}
        free = sorted(set(range(len(lookup.history))) - set(self._row_of.values()))
        for index, name in enumerate(names):
            if name is not None and name not in staying:
                self._row_of[name] = free.pop()
                lookup.start(self._row_of[name], text(index))
        self._names = names
        lookup.rows = np.array([NO_ROW if n is None else self._row_of[n] for n in names], np.int32)
        return lookup.rows
