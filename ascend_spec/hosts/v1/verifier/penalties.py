"""Repetition, frequency and presence penalties. They touch only the tokens that have occurred."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier.masks import widened
from ascend_spec.hosts.v1.verifier.requests import Tracked
from ascend_spec.hosts.v1.verifier.rows import Rows

# A token's tally is its count in the output, plus this if the prompt has it. Only the repetition
# penalty looks at the prompt, and the other two round the tally down.
_IN_PROMPT = 0.5


class _Tallies:
    """One request's, on the CPU."""

    def __init__(self, prompt: Sequence[int] = ()) -> None:
        self.tokens = np.unique(np.array([0, *prompt]))  # never empty
        self.tallies = np.isin(self.tokens, prompt) * np.float32(_IN_PROMPT)
        self._counted = 0

    @classmethod
    def of(cls, request: Tracked) -> "_Tallies":
        return cls(request.prompt if request.params.repetition_penalty != 1 else ())

    def count(self, output: list[int]) -> None:
        for token in output[self._counted :]:
            at = self.tokens.searchsorted(token)
            if at == len(self.tokens) or self.tokens[at] != token:
                self.tokens = np.insert(self.tokens, at, token)
                self.tallies = np.insert(self.tallies, at, 0)
            self.tallies[at] += 1
        self._counted = len(output)


_NONE = _Tallies()


class Penalties:
    def __init__(self) -> None:
        self._of: dict[Tracked, _Tallies] = {}

    def begin_step(self, batch: Sequence[Tracked]) -> None:
        holders = [request for request in batch if request.has_penalties]
        self._of = {own: self._of.get(own) or _Tallies.of(own) for own in holders}
        for request, tallies in self._of.items():
            tallies.count(request.output)

    @property
    def most_tokens(self) -> int:
        return max((len(own.tokens) for own in self._of.values()), default=0)

    def __call__(self, logits: Tensor, requests: Sequence[Tracked], rows: Rows) -> Tensor:
        if not any(request.has_penalties for request in requests):
            return logits
        logits, (tokens, tallies) = widened(logits), self._by_row(requests, rows, logits.device)
        # `gather` could fall to the AI CPU here.
        starts = upload(np.arange(len(logits))[:, None] * logits.shape[1], logits.device)
        values = logits.view(-1).index_select(0, (tokens + starts).view(-1)).view(tokens.shape)
        _penalise(values, tallies, requests, rows)
        known = tokens.shape[1] - (rows.width - 1)
        logits.scatter_(1, tokens[:, :known], values[:, :known])
        if rows.width > 1:  # last, since only these tallies count the drafts
            logits.scatter_(1, tokens[:, known:], values[:, known:])
        return logits

    def _by_row(
        self, requests: Sequence[Tracked], rows: Rows, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """Tokens and their tallies: a request's own, padded with the last, then its drafts."""
        own = [self._of.get(request, _NONE) for request in requests]
        places = np.arange(max(len(each.tokens) for each in own))
        tokens = upload([each.tokens.take(places, mode="clip") for each in own], device)
        tallies = upload([each.tallies.take(places, mode="clip") for each in own], device)
        if rows.width == 1:
            return tokens, tallies
        drafts = rows.drafts.clamp(min=0).long()  # no row after a -1 is kept
        of_drafts = ((tokens[:, None] == drafts[..., None]) * tallies[:, None]).amax(dim=-1)
        owners = upload(rows.request, device)
        tokens = torch.cat([tokens, drafts], dim=1).index_select(0, owners)
        tallies = torch.cat([tallies, of_drafts], dim=1).index_select(0, owners)
        drafts = tokens[:, len(places) :]
        is_before = upload(np.arange(rows.width - 1) < rows.depth[:, None], device, tallies.dtype)
        tallies[:, len(places) :].add_(
            ((drafts[:, None] == drafts[..., None]) * is_before[:, None]).sum(dim=-1)
        )
        return tokens, tallies


def _penalise(values: Tensor, tallies: Tensor, requests: Sequence[Tracked], rows: Rows) -> None:
    settings = [
        (own.repetition_penalty, own.frequency_penalty, own.presence_penalty)
        for own in (request.params for request in requests)
    ]
    repetition, frequency, presence = by_request = np.array(settings, dtype=np.float32).T
    by_row = rows.spread([*by_request, 1 / repetition])[..., None]
    grow, per_use, once, shrink = upload(by_row, values.device)
    if (repetition != 1).any():
        values *= torch.where(values > 0, shrink, grow).masked_fill_(tallies == 0, 1)
    if frequency.any() or presence.any():
        values.addcmul_(tallies.floor_(), per_use, value=-1)
        values.addcmul_(tallies.clamp_(max=1), once, value=-1)
