"""Sharded decode attention reshapes its rows as if every request had equally many.

A grammar, the length limit, the token budget or a preemption makes them differ. The rows are then
padded to the longest request for the call. Such a batch never replays a full graph.
"""

from collections.abc import Callable
from copy import copy

import numpy as np
import torch
from torch import Tensor

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import attention_backends, latent_backends
from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import AttentionMetadata, Runner

RELIES_ON = (
    "vllm_ascend.attention.context_parallel.attention_cp:AscendAttentionCPImpl._forward_decode_pcp_dcp",
    "vllm_ascend.attention.context_parallel.mla_cp:AscendMlaCPImpl._forward_decode",
)

is_needed = traits.splits_context


def apply_to_runner(runner: Runner) -> None:
    for backend in attention_backends(runner.vllm_config):
        around(backend, "_forward_decode_pcp_dcp", _attend)
    for latent in latent_backends(runner.vllm_config):
        around(latent, "_forward_decode", _attend_to_latents)


def _attend(
    stock: Callable[[Tensor, AttentionMetadata], Tensor], query: Tensor, metadata: AttentionMetadata
) -> Tensor:
    counts = np.diff(metadata.actual_seq_lengths_q[: metadata.num_decodes], prepend=0)
    if counts.min() == counts.max():
        return stock(query, metadata)
    even, spread, collect = _evened_out(metadata, counts, query.device)
    return stock(query.index_select(0, spread), even).index_select(0, collect)


def _attend_to_latents(
    stock: Callable[..., Tensor],
    latent_query: Tensor,
    rotary_query: Tensor,
    latent_cache: Tensor,
    rotary_cache: Tensor,
    block_size: int,
    metadata: AttentionMetadata,
    query_scale: None,
) -> Tensor:
    queries, cache = (latent_query, rotary_query), (latent_cache, rotary_cache, block_size)
    counts = np.array(metadata.query_lens[: metadata.num_decodes])
    if counts.min() == counts.max():
        return stock(*queries, *cache, metadata)
    even, spread, collect = _evened_out(metadata, counts, latent_query.device)
    padded = (part.index_select(0, spread) for part in queries)
    return stock(*padded, *cache, even).index_select(0, collect)


def _evened_out(
    metadata: AttentionMetadata, counts: np.ndarray, device: torch.device
) -> tuple[AttentionMetadata, Tensor, Tensor]:
    """Metadata for equal rows, and the indices that pad the query and unpad the result."""
    if not hasattr(metadata, "evened_out"):  # shared by the layers of one step
        ends, offsets = counts.cumsum(), np.arange(counts.max())
        spread = np.minimum((ends - counts)[:, None] + offsets, ends[:, None] - 1).ravel()
        collect = np.flatnonzero(offsets < counts[:, None])
        even = copy(metadata)
        even.query_lens = [len(offsets)] * len(counts)  # MLA reads this one, and GQA the next
        even.actual_seq_lengths_q = np.cumsum(even.query_lens).tolist()
        metadata.evened_out = even, upload(spread, device), upload(collect, device)
    return metadata.evened_out
