"""A target with attention sinks, such as gpt-oss, fails as it warms up for its graphs.

With an EAGLE draft, the host marks that run as a plain decode, though a request has K + 1 rows.
Attention with sinks then counts one row for each. In any other state it reads the true counts.
"""

import copy
from collections.abc import Callable

from torch import Tensor
from vllm_ascend.attention.attention_v1 import AscendAttentionState, AscendMetadata

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.seams import attention_backends
from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward_fused_infer_attention": "5430c440",
}


def apply_to_runner(runner: Runner) -> None:
    for backend in attention_backends(runner):
        if backend.sinks is not None:
            around(backend, "forward_fused_infer_attention", _with_true_counts)


def _with_true_counts(
    stock: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    metadata: AscendMetadata,
    *rest: object,
) -> Tensor:
    if metadata.attn_state == AscendAttentionState.DecodeOnly:
        metadata = copy.copy(metadata)
        metadata.attn_state = AscendAttentionState.ChunkedPrefill
    return stock(query, key, value, metadata, *rest)
