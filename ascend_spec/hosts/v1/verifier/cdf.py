"""Finds the token at a uniform number's place in a row's cumulative distribution.

The sums are of integers, so exact in any order. A parallel sum of floats can rise at a token that
has been ruled out, and a serial one loses the tail of a large vocabulary.

An A2 or A3 scans integers along a last axis one element at a time, and runs `searchsorted` on its
AI CPU. So this scans the sums of blocks and then one block, each along axis 0, and counts.
"""

import math

import torch
from torch import Tensor

_WHOLE = 2.0**30  # a probability of 1, as an int32 weight
_SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 512


def invert_cdf(logits: Tensor, uniform: Tensor) -> Tensor:
    """`uniform` is [rows, 1]. Returns int32 tokens [rows]."""
    weights = _in_blocks(logits.softmax(dim=-1).mul_(_WHOLE).int())
    rows, blocks, size = weights.shape
    ends = weights.sum(dim=-1, dtype=torch.int32).T.cumsum(dim=0, dtype=torch.int32)
    wanted = (ends[-1] * uniform[:, 0]).int()
    block = (ends[:-1] < wanted).sum(dim=0)

    first_blocks = torch.arange(0, rows * blocks, blocks, device=logits.device)
    own = weights.view(-1, size).index_select(0, first_blocks + block)
    within = own.T.cumsum(dim=0, dtype=torch.int32)
    # Counted back from the block's end. Even if a card rounds `sum`, this token has weight.
    wanted = (wanted - ends.gather(0, block[None])[0] + within[-1]).clamp_(min=1)
    tokens = (within[:-1] < wanted).sum(dim=0, dtype=torch.int32).add_(block, alpha=size)
    return tokens.clamp_(max=logits.shape[1] - 1)  # a row that rules out all has no CDF


def _in_blocks(weights: Tensor) -> Tensor:
    """Most vocabularies are a multiple of 128, and need no padded copy."""
    vocab = weights.shape[1]
    size = max(math.gcd(vocab, _LARGEST_BLOCK), _SMALLEST_BLOCK)
    if vocab % size:
        weights = torch.nn.functional.pad(weights, (0, -vocab % size))
    return weights.view(len(weights), -1, size)
