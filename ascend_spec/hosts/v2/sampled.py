"""Probabilistic drafts. The verifier weighs each by the logits that the host keeps for it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from vllm.v1.worker.gpu.spec_decode.speculator import DraftModelSpeculator

from ascend_spec.core.buffers import DraftBuffers
from ascend_spec.core.seams import Position

_CERTAIN = 60_000.0  # a logit that leaves no other token a chance, and that float16 can hold


@dataclass(frozen=True)
class Sampled:
    """The core's `TokenChoice`, by the host's own draw."""

    speculator: DraftModelSpeculator
    buffers: DraftBuffers
    numbers: Tensor  # 0 to K - 1, on the device
    offsets: Tensor | None  # target id minus draft id, if the vocabularies differ

    def __call__(self, logits: Tensor, position: Position) -> Tensor:
        own, b, reqs, last = self.speculator, self.buffers, len(logits), position.views.positions
        if position.number == 0:
            last = last.index_select(0, b.sample_rows[:reqs])
        if self.offsets is not None:
            ids = torch.arange(len(self.offsets), device=logits.device) + self.offsets
            logits = logits.new_full((reqs, own.vocab_size), -torch.inf).index_copy_(1, ids, logits)
        requests = (b.request_slots[:reqs].long(), own.temperature, own.seeds)
        # A draw is keyed by the place before its token.
        place, number = last.long() + 1, self.numbers[position.number]
        return own.sample_draft(logits, place, *requests, number, own.draft_logits)


class CertainDrafts:
    """A looked-up token was not drawn, so its logit must say that nothing else could have been.

    Some speculators rewrite only part of a row, so each mark is taken back before the next draft.
    """

    def __init__(self, logits: Tensor) -> None:
        """`logits` is [slots, K, vocabulary]."""
        self._logits, self._columns = logits, torch.arange(logits.shape[1], device=logits.device)
        self._marked = torch.zeros(logits.shape[:2], dtype=torch.int64, device=logits.device)
        self._covered = logits[:, :, 0].clone()

    def mark(self, slots: Tensor, drafts: Tensor, is_looked_up: Tensor) -> None:
        tokens = drafts.clamp(0, self._logits.shape[2] - 1)
        places = (slots[:, None], self._columns, tokens)
        covered = self._logits[places]
        self._marked[slots], self._covered[slots] = tokens, covered
        self._logits[places] = covered.masked_fill(is_looked_up[:, None], _CERTAIN)

    def take_back(self, slots: Tensor) -> None:
        self._logits[slots[:, None], self._columns, self._marked[slots]] = self._covered[slots]
