"""A target with attention sinks, such as gpt-oss, fails as it warms up for its graphs.

With an EAGLE draft, the host marks that run as a plain decode, though a request has K + 1 rows.
Attention with sinks then counts one row for each. In any other state it reads the true counts.
"""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import plain_decoder_backends
from ascend_spec.hosts.common.wrapping import around

if TYPE_CHECKING:
    from vllm_ascend.attention.attention_v1 import AscendMetadata

RELIES_ON = (
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward_fused_infer_attention",
)


def is_needed(config: VllmConfig) -> bool:
    return traits.slides(config) or config.model_config.hf_config.model_type == "gpt_oss"


def apply_to_runner(runner: Any) -> None:
    for backend in plain_decoder_backends(runner):
        if backend.sinks is not None:
            around(backend, "forward_fused_infer_attention", _with_true_counts)


def _with_true_counts(
    stock: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    metadata: "AscendMetadata",
    *rest: object,
) -> Tensor:
    states = type(metadata.attn_state)
    if metadata.attn_state == states.DecodeOnly:
        metadata = copy.copy(metadata)
        metadata.attn_state = states.ChunkedPrefill
    return stock(query, key, value, metadata, *rest)
