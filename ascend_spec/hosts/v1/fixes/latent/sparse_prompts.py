"""Under PCP, sparse attention is right only for a first chunk, unpadded, under sync scheduling.

Its builder reads lengths that async scheduling leaves out, and counts a prompt's earlier chunks
more than once, so that rows see later keys. Its layers gather a graph's padding rows too, which
moves the other ranks' keys, and a decode graph writes those rows to an earlier batch's slots.
Here the target gets the same metadata as the draft. A batch of decodes gathers no new keys.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor
from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention import MLAAttention

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.attention import split_sparse
from ascend_spec.hosts.v1.batch import split_plan
from ascend_spec.hosts.v1.host_types import Runner

if TYPE_CHECKING:
    from vllm_ascend.attention.context_parallel import sfa_cp
    from vllm_ascend.attention.sfa_v1 import AscendSFAMetadata
    from vllm_ascend.attention.utils import AscendCommonAttentionMetadata

RELIES_ON = (
    "vllm_ascend.attention.context_parallel.sfa_cp:AscendSFACPMetadataBuilder.build",
    "vllm_ascend.attention.context_parallel.sfa_cp:AscendSFACPImpl.exec_kv",
    "vllm_ascend.attention.context_parallel.sfa_cp:AscendSFACPImpl._get_full_kv",
    "vllm_ascend.attention.context_parallel.sfa_cp:AscendSFACPImpl.indexer_select_post_process",
    "vllm_ascend.attention.context_parallel.sfa_cp:AscendSFACPImpl._execute_sparse_flash_attention_process",
)


def is_needed(config: VllmConfig) -> bool:
    return traits.is_sparse(config) and traits.splits_prompts(config)


def apply_to_runner(runner: Runner) -> None:
    for groups in runner.attn_groups:
        for builder in (group.get_metadata_builder() for group in groups):
            if hasattr(builder, "build_cp_metadata"):  # an EAGLE3 draft's is of another kind
                builder.build = partial(_build, runner, builder)
    for layer in get_layers_from_vllm_config(runner.vllm_config, MLAAttention).values():
        around(layer.impl, "exec_kv", partial(_cache_latents, layer.impl))
        around(layer.impl, "_get_full_kv", partial(_indexer_keys, layer.impl))


def _build(
    runner: Runner,
    builder: "sfa_cp.AscendSFACPMetadataBuilder",
    common_prefix_len: int,
    common_attn_metadata: "AscendCommonAttentionMetadata",
) -> "AscendSFAMetadata":
    metadata, slots = builder._build(common_attn_metadata), common_attn_metadata.slot_mapping
    if plan := split_plan(runner, common_attn_metadata):
        split_sparse.with_prompts(metadata, builder, runner, plan, slots)
    else:
        split_sparse.with_decodes(metadata, builder)
        packed = builder.slot_mapping_buf[: metadata.num_input_tokens]  # a graph holds its address
        metadata.slot_mapping = packed.copy_(slots[:: runner.pcp_size])
    return metadata


def _cache_latents(
    backend: "sfa_cp.AscendSFACPImpl",
    stock: Callable[..., object],
    latents: Tensor,
    cos: Tensor,
    sin: Tensor,
    cache: object,
    slots: Tensor,
    metadata: "AscendSFAMetadata",
) -> object:
    from vllm_ascend.attention.sfa_v1 import AscendSFAImpl

    if not metadata.num_prefills:
        return AscendSFAImpl.exec_kv(backend, latents, cos, sin, cache, slots, metadata)
    rows = len(slots) // backend.pcp_size
    return stock(latents[:rows], cos[:rows], sin[:rows], cache, slots, metadata)


def _indexer_keys(
    backend: "sfa_cp.AscendSFACPImpl",
    stock: Callable[..., Tensor],
    keys: Tensor,
    metadata: "AscendSFAMetadata",
) -> Tensor:
    if not metadata.num_prefills:
        return keys
    return stock(keys[: len(metadata.slot_mapping) // backend.pcp_size], metadata)
