"""Attention to exactly the right keys, given only a bound on how many they are.

Causal attention gives each earlier row of a request one key fewer. So a later position's one query
is repeated to the verify width, and the device picks the copy that has seen the right number.
"""

from torch import Tensor


def repeat_rows(query: Tensor, copies: int) -> Tensor:
    """[rows, heads, size] to [rows * copies, heads, size], with each row's copies together."""
    return query[:, None].expand(-1, copies, -1, -1).contiguous().flatten(0, 1)
