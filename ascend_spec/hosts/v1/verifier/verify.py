"""A step of the verifier. A stage that no request of the step needs launches nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from vllm.v1.outputs import LogprobsTensors, SamplerOutput
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID
from vllm.v1.worker.gpu_input_batch import CachedRequestState

from ascend_spec.hosts.v1.verifier.draw import Draw
from ascend_spec.hosts.v1.verifier.forced import ForcedAcceptance
from ascend_spec.hosts.v1.verifier.logprobs import Logprobs, joined
from ascend_spec.hosts.v1.verifier.masks import Offsets, mask_bad_words, mask_early_stops
from ascend_spec.hosts.v1.verifier.penalties import Penalties
from ascend_spec.hosts.v1.verifier.requests import Tracked, Tracker
from ascend_spec.hosts.v1.verifier.rows import Rows


class Verifier:
    def __init__(
        self,
        tracker: Tracker,
        draw: Draw,
        logprobs_mode: str,
        forced: ForcedAcceptance | None,
        rows_at_once: int,
    ) -> None:
        self._tracker, self._draw = tracker, draw
        self._logprobs_mode, self._forced = logprobs_mode, forced
        self._rows_at_once = rows_at_once
        self._offsets, self._penalties = Offsets(), Penalties()

    def __call__(
        self,
        logits: Tensor,  # [rows, vocab]. May be overwritten
        batch: Sequence[CachedRequestState | None],  # None in the middle of a prompt
        known: np.ndarray,
        draft_counts: np.ndarray,
        draft_ids: Tensor | None,  # int32, request after request
    ) -> SamplerOutput:
        rows = Rows(known, draft_counts, draft_ids)
        requests = self._tracker.begin_step(batch, known)
        self._offsets.begin_step(logits, requests)
        self._penalties.begin_step(logits, requests)
        if len(logits) > self._rows_at_once and any(own.copies_logits for own in requests):
            parts = [
                self._verify(logits[place], requests[own], part)
                for own, place, part in rows.parts(self._rows_at_once)
            ]
            tokens, scored = torch.cat([tokens for tokens, _ in parts]), joined(parts)
        else:
            tokens, scored = self._verify(logits, requests, rows)
        self._tracker.end_step(requests, tokens)
        return SamplerOutput(sampled_token_ids=tokens, logprobs_tensors=scored)

    def _verify(
        self, logits: Tensor, requests: Sequence[Tracked], rows: Rows
    ) -> tuple[Tensor, LogprobsTensors | None]:
        logprobs = Logprobs(self._logprobs_mode, requests, rows)
        logprobs.see_raw(logits)
        # As in vLLM's sampler, penalties scale logits that have been biased.
        for process in (self._offsets, mask_early_stops, mask_bad_words, self._penalties):
            logits = process(logits, requests, rows)
        drawn, logits = self._draw(logits, requests, rows, logprobs.reads_processed)
        logprobs.see_processed(logits)

        tokens = rows.as_grid(drawn)
        drafts = rows.drafts if rows.width > 1 else None
        if drafts is not None and self._forced:
            drafts = self._forced(tokens, drafts, requests)
        scored = logprobs.of(tokens)
        if drafts is not None:
            _drop_after_first_miss(tokens, drafts)
        return tokens, scored


def _drop_after_first_miss(tokens: Tensor, drafts: Tensor) -> None:
    """The token that differs from its draft is the target's own, and stays."""
    misses = (tokens[:, :-1] != drafts).cumsum(dim=1, dtype=torch.int32)
    tokens[:, 1:].masked_fill_(misses > 0, PLACEHOLDER_TOKEN_ID)
