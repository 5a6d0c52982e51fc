"""A prompt's earlier chunks are merged across ranks with a plain log-sum-exp.

The attention op marks a row that has no key with an LSE of +inf, which turns that sum into NaN.
It happens when a rank holds none of one request's earlier tokens, but some of another's.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import attention_backends
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.attention.context_parallel.attention_cp:AscendAttentionCPImpl._compute_prefill_context",
)

is_needed = traits.splits_context


def apply_to_runner(runner: Runner) -> None:
    for backend in attention_backends(runner.vllm_config):
        around(backend, "_compute_prefill_context", _weigh_empty_rows_zero)


def _weigh_empty_rows_zero(
    stock: Callable[..., tuple[Tensor, Tensor]], *arguments: object
) -> tuple[Tensor, Tensor]:
    output, lse = stock(*arguments)
    return output, lse.masked_fill(lse == torch.inf, -torch.inf)
