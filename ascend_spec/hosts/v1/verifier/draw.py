"""Picks a token from each row: the likeliest, or the one at a uniform number's place in the CDF."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier import in_torch
from ascend_spec.hosts.v1.verifier.grammar import Bitmasks
from ascend_spec.hosts.v1.verifier.requests import Tracked
from ascend_spec.hosts.v1.verifier.rows import Rows
from ascend_spec.ops import sampling

_UNIFORM_BITS = 23  # the most whose midpoints float32 holds exactly
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_UNIFORM, _MASK_ROW = map(sampling.Setting._fields.index, ("uniform", "mask_row"))


class Draw:
    def __init__(self, random: np.random.Generator, hosts_op: in_torch.TopKTopP | None) -> None:
        """With the host's op for top_k and top_p, it draws in torch. Without, by our kernel."""
        self._random, self._hosts_op = random, hosts_op
        self.has_kernel = hosts_op is None

    def __call__(
        self,
        logits: Tensor,
        requests: Sequence[Tracked],
        rows: Rows,
        masks: Bitmasks | None,
        gives_logits: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns int32 tokens [rows], and if it is asked to, the logits that they came from."""
        is_random = np.array([request.is_random for request in requests])
        if not is_random.any() and masks is None:
            return logits.argmax(dim=-1).int(), logits
        by_row = rows.spread(np.array([own.setting for own in requests], dtype=np.float32).T)
        np.copyto(by_row[_UNIFORM], self._uniforms(requests, rows), where=rows.spread(is_random))
        if self._hosts_op:
            return in_torch.draw(self._hosts_op, logits, by_row)
        if masks:
            by_row[_MASK_ROW] = masks.rows
        settings = upload(by_row.T.copy(), logits.device)
        kept = logits.new_empty(logits.shape, dtype=torch.float32) if gives_logits else None
        tokens = sampling.draw(logits, settings, masks.words if masks else None, kept)
        return tokens, None if kept is None else kept.div_(settings[:, :1])

    def _uniforms(self, requests: Sequence[Tracked], rows: Rows) -> np.ndarray:
        """A request with no seed gets a new one in each step."""
        seeds = self._random.integers(2**64, size=len(requests), dtype=np.uint64)
        for index, request in enumerate(requests):
            if request.params.seed is not None:
                seeds[index] = request.params.seed % 2**64
        return uniforms(rows.spread(seeds), rows.spread(rows.known) + rows.depth)


def uniforms(seeds: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Strictly between 0 and 1. Each is SplitMix64's output at that position of a seed's stream."""
    bits = _mix(_mix(seeds) + (positions.astype(np.uint64) + np.uint64(1)) * _GOLDEN_RATIO)
    return ((bits >> np.uint64(64 - _UNIFORM_BITS)) + 0.5) / 2**_UNIFORM_BITS


def _mix(bits: np.ndarray) -> np.ndarray:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
