"""Repetition, frequency and presence penalties, at a cost that does not grow with the history."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier.masks import widened
from ascend_spec.hosts.v1.verifier.places import Places
from ascend_spec.hosts.v1.verifier.requests import Tracked
from ascend_spec.hosts.v1.verifier.rows import Rows, take
from ascend_spec.hosts.v1.verifier.table import VocabTable

# A token's tally is its count in the output, plus this if the prompt has it. Only the repetition
# penalty looks at the prompt, and the other two round the tally down.
_IN_PROMPT = 0.5


class Penalties:
    def __init__(self) -> None:
        self._table = VocabTable(_tallies)
        self._counted: dict[Tracked, int] = {}  # output tokens that the table has

    def begin_step(self, logits: Tensor, batch: Sequence[Tracked]) -> None:
        holders = [request for request in batch if request.has_penalties]
        self._table.hold(holders, logits)
        self._count_new_output(holders)

    def __call__(self, logits: Tensor, requests: Sequence[Tracked], rows: Rows) -> Tensor:
        if not any(request.has_penalties for request in requests):
            return logits
        logits, tallies = widened(logits), self._tallies_by_row(requests, rows)
        settings = [
            (own.repetition_penalty, own.frequency_penalty, own.presence_penalty)
            for own in (request.params for request in requests)
        ]
        repetition, frequency, presence = by_request = np.array(settings, dtype=np.float32).T
        by_row = rows.spread([*by_request, 1 / repetition])[..., None]
        grow, per_use, once, shrink = upload(by_row, logits.device)
        if (repetition != 1).any():
            logits *= torch.where(logits > 0, shrink, grow).masked_fill_(tallies == 0, 1)
        if frequency.any() or presence.any():
            logits.addcmul_(tallies.floor_(), per_use, value=-1)
            logits.addcmul_(tallies.clamp_(max=1), once, value=-1)
        return logits

    def _count_new_output(self, holders: list[Tracked]) -> None:
        """A request that has just joined has had all of its output counted."""
        places = [
            (slot, token)
            for holder, slot in zip(holders, self._table.slots(holders).tolist(), strict=True)
            if holder in self._counted
            for token in holder.output[self._counted[holder] :]
        ]
        self._counted = {holder: len(holder.output) for holder in holders}
        if places:
            Places(self._table.values, *np.array(places).T).add(1)

    def _tallies_by_row(self, requests: Sequence[Tracked], rows: Rows) -> Tensor:
        """A new [rows, vocab], in which each row counts the drafts before it too."""
        table = self._table.values
        slots = upload(rows.spread(self._table.slots(requests)), table.device)
        tallies = table.index_select(0, slots)
        if rows.width > 1:
            drafts = (
                take(rows.drafts, rows.request).clamp(min=0).long()
            )  # no row after a -1 is kept
            is_before = np.arange(rows.width - 1) < rows.depth[:, None]
            tallies.scatter_add_(1, drafts, upload(is_before.astype(np.float32), table.device))
        return tallies


def _tallies(request: Tracked, vocab: int) -> np.ndarray:
    tallies = np.bincount(np.array(request.output, dtype=int), minlength=vocab).astype(np.float32)
    tallies[np.array(request.prompt)] += _IN_PROMPT  # once, however often it is named
    return tallies
