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
from ascend_spec.hosts.v1.verifier.grammar import Bitmasks
from ascend_spec.hosts.v1.verifier.logprobs import Logprobs, joined
from ascend_spec.hosts.v1.verifier.masks import (
    Allowed,
    add_biases,
    mask_bad_words,
    mask_early_stops,
)
from ascend_spec.hosts.v1.verifier.penalties import Penalties
from ascend_spec.hosts.v1.verifier.requests import Tracked, Tracker
from ascend_spec.hosts.v1.verifier.rows import Rows

_FLOATS_A_PENALTY = 8  # of memory, for each token that a row has one for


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
        self._allowed, self._penalties = Allowed(), Penalties()

    def __call__(
        self,
        logits: Tensor,  # [rows, vocab]. May be overwritten
        batch: Sequence[CachedRequestState | None],  # None in the middle of a prompt
        known: np.ndarray,
        draft_counts: np.ndarray,
        draft_ids: Tensor | None,  # int32, request after request
        masks: Bitmasks | None = None,  # only for the kernel. Else the runner has applied them
    ) -> SamplerOutput:
        rows = Rows(known, draft_counts, draft_ids)
        requests = self._tracker.begin_step(batch, known)
        self._allowed.begin_step(logits, requests)
        self._penalties.begin_step(requests)
        if len(logits) > (most_rows := self._most_rows(logits, requests, rows)):
            parts = [
                self._verify(logits[place], requests[own], part, masks and masks.part(place))
                for own, place, part in rows.parts(most_rows)
            ]
            tokens, scored = torch.cat([tokens for tokens, _ in parts]), joined(parts)
        else:
            tokens, scored = self._verify(logits, requests, rows, masks)
        self._tracker.end_step(requests, tokens)
        return SamplerOutput(sampled_token_ids=tokens, logprobs_tensors=scored)

    def _most_rows(self, logits: Tensor, requests: Sequence[Tracked], rows: Rows) -> int:
        """Of a part. A step that makes no copy of its logits is verified whole."""
        in_torch = not self._draw.has_kernel
        if not any(own.copies_logits or (own.is_random and in_torch) for own in requests):
            return len(logits)
        copies = _FLOATS_A_PENALTY * self._penalties.most_tokens // logits.shape[1]
        return max(self._rows_at_once // max(copies, 1), rows.width)

    def _verify(
        self, logits: Tensor, requests: Sequence[Tracked], rows: Rows, masks: Bitmasks | None
    ) -> tuple[Tensor, LogprobsTensors | None]:
        logprobs = Logprobs(self._logprobs_mode, requests, rows)
        if logprobs.reads_raw:
            if masks:  # as in vLLM, even these come after a grammar
                logits, masks = masks.applied_to(logits), None
            logprobs.see(logits)
        # As in vLLM's sampler, penalties scale logits that have been biased.
        for process in (
            self._allowed,
            add_biases,
            mask_early_stops,
            mask_bad_words,
            self._penalties,
        ):
            logits = process(logits, requests, rows)
        drawn, processed = self._draw(logits, requests, rows, masks, logprobs.reads_processed)
        if logprobs.reads_processed and processed is not None:
            logprobs.see(processed)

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
