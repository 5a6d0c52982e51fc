"""The draw in torch's ops and the host's, for a launch that lacks our kernel."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.verifier.cdf import invert_cdf
from ascend_spec.ops.sampling import LIKELIEST, Setting

TopKTopP = Callable[[Tensor, Tensor | None, Tensor | None], Tensor]


def draw(top_k_top_p: TopKTopP, logits: Tensor, by_row: np.ndarray) -> tuple[Tensor, Tensor]:
    """`by_row` is [the fields of a Setting, rows]. Returns the tokens, and the processed logits."""
    given, own = Setting(*by_row), Setting(*upload(by_row[..., None], logits.device))
    is_greedy = np.equal(given.uniform, LIKELIEST)
    likeliest = logits.argmax(dim=-1).int() if is_greedy.any() else None
    logits = logits / own.temperature  # float32 from here on
    if np.isfinite(given.log_min_p).any():
        logits.masked_fill_(logits < logits.amax(dim=-1, keepdim=True) + own.log_min_p, -torch.inf)
    logits = _cut_off(top_k_top_p, logits, np.asarray(given.top_k), np.asarray(given.top_p))
    tokens = invert_cdf(logits, own.uniform)  # type: ignore[arg-type]
    if likeliest is not None:
        tokens = torch.where(upload(is_greedy, logits.device), likeliest, tokens)
    return tokens, logits


def _cut_off(top_k_top_p: TopKTopP, logits: Tensor, top_k: np.ndarray, top_p: np.ndarray) -> Tensor:
    """The host's op writes each token that it keeps by itself, so it gets no row that keeps all."""
    has_k, has_p, device = top_k < logits.shape[1], top_p < 1, logits.device
    if not (cuts := has_k | has_p).any():
        return logits
    k = upload(top_k[cuts], device, torch.int32) if has_k.any() else None
    p = upload(top_p[cuts], device) if has_p.any() else None
    if cuts.all():
        return top_k_top_p(logits, k, p)
    rows = upload(np.flatnonzero(cuts), device)
    return logits.index_copy_(0, rows, top_k_top_p(logits.index_select(0, rows), k, p))
