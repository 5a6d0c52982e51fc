"""The parameters that rule tokens out or shift them. Each adds to the logits, so order is free.

They write to the logits that they are given, as the host's sampler does.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier.bad_words import ANY_DRAFT
from ascend_spec.hosts.v1.verifier.places import Places
from ascend_spec.hosts.v1.verifier.requests import Tracked
from ascend_spec.hosts.v1.verifier.rows import Rows, take
from ascend_spec.hosts.v1.verifier.table import VocabTable


def widened(logits: Tensor) -> Tensor:
    """For a change that half precision would round. Ruling a token out is none."""
    return logits.float().contiguous()


class Allowed:
    """`allowed_token_ids`, which changes nearly every entry of its rows."""

    def __init__(self) -> None:
        self._table = VocabTable(_ruled_out)

    def begin_step(self, logits: Tensor, batch: Sequence[Tracked]) -> None:
        self._table.hold([own for own in batch if own.params.allowed_token_ids], logits)

    def __call__(self, logits: Tensor, requests: Sequence[Tracked], rows: Rows) -> Tensor:
        if not any(request.params.allowed_token_ids for request in requests):
            return logits
        return take(self._table.values, rows.spread(self._table.slots(requests))) + logits


def _ruled_out(request: Tracked, vocab: int) -> np.ndarray:
    offsets = np.full(vocab, -np.inf, dtype=np.float32)
    offsets[request.params.allowed_token_ids] = 0
    return offsets


def add_biases(logits: Tensor, requests: Sequence[Tracked], rows: Rows) -> Tensor:
    biases = [requests[index].biases for index in rows.request.tolist()]
    if not any(counts := [own.shape[1] for own in biases]):
        return logits
    tokens, amounts = np.hstack(biases)
    owners = np.repeat(np.arange(len(counts)), counts)
    Places(logits := widened(logits), owners, tokens.astype(np.int64)).add(amounts)
    return logits


def mask_early_stops(logits: Tensor, requests: Sequence[Tracked], rows: Rows) -> Tensor:
    """`min_tokens`."""
    vocab = logits.shape[1]
    owed = [own.prompt_length + own.params.min_tokens for own in requests] - rows.known
    places = [
        (rows.first[index] + depth, token)
        for index in np.flatnonzero(owed > 0)
        for depth in range(min(owed[index], rows.draft_counts[index] + 1))
        for token in requests[index].params.all_stop_token_ids
        if 0 <= token < vocab
    ]
    if places:
        Places(logits := logits.contiguous(), *np.array(places).T).add(-np.inf)
    return logits


def mask_bad_words(logits: Tensor, requests: Sequence[Tracked], rows: Rows) -> Tensor:
    found = [
        (index, rules)
        for index, request in enumerate(requests)
        if request.bad_words is not None
        for rules in request.bad_words.rules_after(request.output)
    ]
    if not found:
        return logits
    owners = np.repeat([index for index, _ in found], [len(rules) for _, rules in found])
    rules = np.concatenate([rules for _, rules in found])
    has_row = rules[:, 0] <= rows.draft_counts[owners]
    if not has_row.any():
        return logits
    owners, rules = owners[has_row], rules[has_row]
    places = Places(logits := logits.contiguous(), rows.first[owners] + rules[:, 0], rules[:, 1])
    cells = places.pairs.ravel()
    # By adding, because a place can be named twice, and be spared only once.
    places.add(-np.inf, _unmatched(rules[cells, 2 : rows.width + 1], owners[cells], rows))
    return logits


def _unmatched(patterns: np.ndarray, owners: np.ndarray, rows: Rows) -> Tensor | None:
    """Whether each pattern differs from its request's drafts. None if none can."""
    if (patterns == ANY_DRAFT).all():
        return None
    wanted = upload(patterns.astype(np.int32), rows.drafts.device)
    return ((take(rows.drafts, owners) != wanted) & (wanted != ANY_DRAFT)).any(dim=1)
