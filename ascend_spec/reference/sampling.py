"""What the sampling parameters keep of one row, by a sort on the CPU."""

import numpy as np


def kept(
    logits: np.ndarray, temperature: float, log_min_p: float, top_k: int, top_p: float
) -> np.ndarray:
    """A flag for each token. As in vLLM, top_k keeps all ties, and top_p the last ones."""
    scaled = (logits.astype(np.float64) - logits.max()) / temperature
    keeps = (scaled >= log_min_p) & np.isfinite(scaled)
    order = np.argsort(logits, kind="stable")[::-1]
    if 0 < top_k < len(logits):
        keeps &= logits >= logits[order[top_k - 1]]
    if top_p < 1:
        weights = (np.exp(scaled) * keeps)[order]
        keeps[order[1:]] &= np.cumsum(weights)[:-1] < top_p * weights.sum()
    return keeps


def cumulative(logits: np.ndarray, temperature: float, keeps: np.ndarray) -> np.ndarray:
    """The distribution of the kept tokens, summed in the order of their ids."""
    sums = np.cumsum(np.exp((logits.astype(np.float64) - logits.max()) / temperature) * keeps)
    return sums / sums[-1]
