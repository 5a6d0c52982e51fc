"""The start-up test of `draw_tokens`, against a sort on the CPU."""

import numpy as np
import torch

from ascend_spec.ops import sampling
from ascend_spec.ops.sampling import LIKELIEST, Setting


def packed(is_allowed: np.ndarray) -> np.ndarray:
    """Flags [rows, vocab] as a grammar's bitmask."""
    whole_words = np.pad(is_allowed, ((0, 0), (0, -is_allowed.shape[1] % 32)))
    return np.packbits(whole_words, axis=1, bitorder="little").view(np.int32)


def self_test(vocab: int, dtype: torch.dtype) -> None:
    """Raises unless the current card keeps and draws what the CPU does, on hard rows."""
    random = np.random.default_rng(0)
    is_allowed = random.random((1, vocab)) < 0.01
    is_allowed[0, -1] = True
    rows, settings = zip(*_hard_rows(vocab, random), strict=True)
    logits = torch.from_numpy(np.stack(rows)).to(dtype)
    seen = logits.float().numpy().copy()
    seen[np.array([own.mask_row == 0 for own in settings])[:, None] & ~is_allowed] = -np.inf
    aimed, keeps, tokens = zip(*map(_aimed, seen, settings), strict=True)

    kept = torch.empty(logits.shape, dtype=torch.float32, device="npu")
    table, bitmask = np.array(aimed, dtype=np.float32), packed(is_allowed)
    inputs = (logits, torch.from_numpy(table), torch.from_numpy(bitmask))
    drawn = sampling.draw(*(tensor.to("npu") for tensor in inputs), kept).tolist()  # type: ignore[call-arg]
    for row, own in enumerate(kept.cpu().numpy()):
        if drawn[row] != tokens[row] or (own != np.where(keeps[row], seen[row], -np.inf)).any():
            raise RuntimeError(
                f"ascend-spec's kernel draw_tokens failed its start-up test with {aimed[row]}. It "
                f"kept {np.isfinite(own).sum()} of {vocab} tokens and drew {drawn[row]}, where the "
                f"CPU keeps {keeps[row].sum()} and draws {tokens[row]}."
            )


def _hard_rows(vocab: int, random: np.random.Generator) -> list[tuple[np.ndarray, Setting]]:
    """The weights are so far apart that rounding decides no cut-off."""
    peaked = -2 * np.log1p(random.permutation(vocab)) + 9
    tied, flat = random.integers(-40, 3, vocab) * 0.5, np.full(vocab, -1.5)
    sparse = np.where(random.random(vocab) < 0.99, -np.inf, peaked)
    sparse[vocab // 2] = 0
    return [
        (tied, Setting()),
        (peaked, Setting(0.7, uniform=0.8)),
        (peaked, Setting(1.3, top_k=50, top_p=0.87, uniform=0.9)),
        (peaked, Setting(log_min_p=-6.1, top_k=vocab // 3, uniform=0.97)),
        (peaked, Setting(top_k=3, uniform=0.1, mask_row=0)),
        (tied, Setting(top_k=7, uniform=0.6)),
        (flat, Setting(top_p=(vocab // 3 + 0.5) / vocab, uniform=0.3)),
        (sparse, Setting(top_k=vocab - 1, uniform=0.5)),
    ]


def _aimed(logits: np.ndarray, setting: Setting) -> tuple[Setting, np.ndarray, int]:
    """With its uniform number at the middle of its token. And what is kept, and that token."""
    keeps = kept_by_a_sort(logits, *setting[:4])
    if setting.uniform == LIKELIEST:
        return setting, keeps, int(logits.argmax())
    ends = np.append(0, cumulative(logits, setting.temperature, keeps))
    token = int(np.searchsorted(ends[1:], setting.uniform))
    return setting._replace(uniform=ends[token : token + 2].mean()), keeps, token


def kept_by_a_sort(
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
