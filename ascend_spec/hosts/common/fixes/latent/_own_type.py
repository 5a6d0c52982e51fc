"""Attends to a prompt with MLA, in the model's own type."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from vllm_ascend.attention.mla_v1 import AscendMLAImpl, AscendMLAMetadata


def attend(
    backend: "AscendMLAImpl",
    query: Tensor,
    query_rope: Tensor,
    key: Tensor,
    key_rope: Tensor,
    value: Tensor,
    cache: tuple[Tensor, ...],
    metadata: "AscendMLAMetadata",
) -> Tensor:
    parts = {"query": query, "query_rope": query_rope, "key": key, "key_rope": key_rope}
    if backend.head_padding:  # the op takes rotary parts only for 2**n heads
        parts = {"query": torch.cat((query, query_rope), -1), "key": torch.cat((key, key_rope), -1)}
    ends = metadata.prefill.actual_seq_lengths_q
    own_chunk = torch.ops.npu.npu_fused_infer_attention_score(
        **{name: part.contiguous() for name, part in (parts | {"value": value}).items()},
        atten_mask=metadata.prefill.attn_mask,
        actual_seq_lengths=ends,
        actual_seq_lengths_kv=ends,
        num_heads=backend.num_heads,
        scale=backend.scale,
        input_layout="TND",
        sparse_mode=3,
        softmax_lse_flag=True,
    )
    output, _ = backend._compute_prefill_context(
        query, query_rope, cache, backend.qk_rope_head_dim, metadata, *own_chunk
    )
    return output.flatten(1).to(query.dtype)
