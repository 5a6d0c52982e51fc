"""MLA rounds a prompt's queries to bfloat16, whatever the model's type.

It then reads the earlier chunks' keys from the cache into a buffer of that type, which the op
refuses. Here a prompt is attended to in the model's own type, as the host does under PCP.
"""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ascend_spec.hosts.v1.fixes.seams import latent_backends
from ascend_spec.hosts.v1.host_types import Runner

if TYPE_CHECKING:
    from vllm_ascend.attention.mla_v1 import AscendMLAImpl, AscendMLAMetadata

WRITTEN_FOR = {
    "vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_prefill": "5b38ac2e",
}


def is_needed(runner: Runner) -> bool:
    return runner.dtype != torch.bfloat16 and runner.pcp_size == 1


def apply_to_runner(runner: Runner) -> None:
    for backend in latent_backends(runner):
        backend._forward_prefill = partial(_attend, backend)


def _attend(
    backend: "AscendMLAImpl",
    query: Tensor,
    query_rope: Tensor,
    key: Tensor,
    key_rope: Tensor,
    value: Tensor,
    cache: tuple[Tensor, ...],
    metadata: "AscendMLAMetadata",
) -> Tensor:
    from vllm_ascend.memcache_comm_fence import record_attention_compute_start

    parts = {"query": query, "query_rope": query_rope, "key": key, "key_rope": key_rope}
    if backend.head_padding:  # the op takes rotary parts only for 2**n heads
        parts = {"query": torch.cat((query, query_rope), -1), "key": torch.cat((key, key_rope), -1)}
    ends = metadata.prefill.actual_seq_lengths_q
    record_attention_compute_start()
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
