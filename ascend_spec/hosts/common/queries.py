"""Attention to exactly the right keys, given only a bound on how many they are.

Causal attention gives each earlier row of a request one key fewer. So a later position's one query
is repeated to the verify width, and the device picks the copy that has seen the right number.
"""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from vllm_ascend.attention.attention_v1 import AscendMetadata


def repeat_rows(query: Tensor, copies: int) -> Tensor:
    """[rows, heads, size] to [rows * copies, heads, size], with each row's copies together."""
    return query[:, None].expand(-1, copies, -1, -1).contiguous().flatten(0, 1)


def attend_within_bounds(
    stock: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cache: object,
    metadata: "AscendMetadata",
    output: Tensor,
) -> Tensor:
    """Wraps the grouped-query backend's `forward_impl`. Our kernel says which copy is exact."""
    if (exact_rows := metadata.exact_rows) is None:
        return stock(query, key, value, cache, metadata, output)
    requests, own = len(exact_rows), copy(metadata)
    repeated = repeat_rows(query[:requests], metadata.actual_seq_lengths_q[0])
    own.num_actual_tokens = len(repeated)
    attended = stock(repeated, key, value, cache, own, torch.empty_like(repeated))
    torch.index_select(attended, 0, exact_rows, out=output[:requests])
    return output
