"""A prompt's earlier chunks are merged across ranks with a plain log-sum-exp.

The attention op marks a row that has no key with an LSE of +inf, which turns that sum into NaN.
It happens when a rank holds none of one request's earlier tokens, but some of another's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ascend_spec.hosts.v1.fixes.seams import around, attention_backends


def apply_to_runner(runner: Any) -> None:
    for backend in attention_backends(runner):
        around(backend, "_compute_prefill_context", _weigh_empty_rows_zero)


def _weigh_empty_rows_zero(
    stock: Callable[..., tuple[Tensor, Tensor]], *arguments: Any
) -> tuple[Tensor, Tensor]:
    output, lse = stock(*arguments)
    return output, lse.masked_fill(lse == torch.inf, -torch.inf)
