"""Picks a token from each row: the likeliest, or the one at a uniform number's place in the CDF."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier.cdf import invert_cdf
from ascend_spec.hosts.v1.verifier.requests import Tracked
from ascend_spec.hosts.v1.verifier.rows import Rows

TopKTopP = Callable[[Tensor, Tensor | None, Tensor | None], Tensor]

_UNIFORM_BITS = 23  # the most whose midpoints float32 holds exactly
_NEXT_TO_NOTHING = 1e-6  # a top_p that keeps only the likeliest token
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Draw:
    def __init__(self, random: np.random.Generator, top_k_top_p: TopKTopP) -> None:
        self._random, self._top_k_top_p = random, top_k_top_p

    def __call__(
        self, logits: Tensor, requests: Sequence[Tracked], rows: Rows, is_read: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Returns int32 tokens [rows], and the logits from which they were drawn.

        `is_read` has the requests whose logits the caller reads. The op for top_k and top_p writes
        each token that it keeps by itself, so it is told to keep one of any other greedy row.
        """
        is_random = np.array([request.is_random for request in requests])
        if not is_random.any():
            return logits.argmax(dim=-1).int(), logits
        settings = [(own.temperature, own.top_p, own.min_p) for own in (r.params for r in requests)]
        temperatures, top_ps, min_ps = np.where(is_random, np.array(settings).T, [[1], [1], [0]])
        has_top_p, is_unused = (top_ps < 1).any(), ~is_random & ~is_read
        top_ps[is_unused] = _NEXT_TO_NOTHING
        with np.errstate(divide="ignore"):
            by_row = rows.spread([temperatures, top_ps, np.log(min_ps)])
        by_row = np.vstack([by_row, self._uniforms(requests, rows)]).astype(np.float32)
        temperature, top_p, log_min_p, uniform = upload(by_row[..., None], logits.device)

        # Before the op, which may keep any one of several equal tokens.
        likeliest = None if is_random.all() else logits.argmax(dim=-1).int()
        logits = logits / temperature  # float32 from here on
        if min_ps.any():
            logits.masked_fill_(logits < logits.amax(dim=-1, keepdim=True) + log_min_p, -torch.inf)
        top_k = _top_k(requests, rows, logits, is_unused)
        logits = self._top_k_top_p(logits, top_k, top_p[:, 0] if has_top_p else None)
        tokens = invert_cdf(logits, uniform)
        if likeliest is not None:
            tokens = torch.where(upload(rows.spread(is_random), logits.device), tokens, likeliest)
        return tokens, logits

    def _uniforms(self, requests: Sequence[Tracked], rows: Rows) -> np.ndarray:
        """A request with no seed gets a new one in each step."""
        seeds = self._random.integers(2**64, size=len(requests), dtype=np.uint64)
        for index, request in enumerate(requests):
            if request.params.seed is not None:
                seeds[index] = request.params.seed % 2**64
        return uniforms(rows.spread(seeds), rows.spread(rows.known) + rows.depth)


def _top_k(
    requests: Sequence[Tracked], rows: Rows, logits: Tensor, is_unused: np.ndarray
) -> Tensor | None:
    vocab = logits.shape[1]
    top_ks = [
        r.params.top_k if r.is_random and 0 < r.params.top_k < vocab else vocab for r in requests
    ]
    if min(top_ks) == vocab:
        return None
    return upload(rows.spread(np.where(is_unused, 1, top_ks)).astype(np.int32), logits.device)


def uniforms(seeds: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Strictly between 0 and 1. Each is SplitMix64's output at that position of a seed's stream."""
    bits = _mix(_mix(seeds) + (positions.astype(np.uint64) + np.uint64(1)) * _GOLDEN_RATIO)
    return ((bits >> np.uint64(64 - _UNIFORM_BITS)) + 0.5) / 2**_UNIFORM_BITS


def _mix(bits: np.ndarray) -> np.ndarray:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
