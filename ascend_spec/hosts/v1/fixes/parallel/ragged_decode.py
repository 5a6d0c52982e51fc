"""Sharded decode attention reshapes its rows as if every request had equally many.

A grammar, the length limit, the token budget or a preemption makes them differ. The rows are then
padded to the longest request for the call. Such a batch never replays a full graph.
"""

from collections.abc import Callable
from copy import copy

import numpy as np
import torch
from torch import Tensor

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.seams import attention_backends
from ascend_spec.hosts.v1.host_types import AttentionMetadata, Runner
from ascend_spec.hosts.v1.upload import upload

WRITTEN_FOR = {
    "vllm_ascend.attention.context_parallel.attention_cp:AscendAttentionCPImpl._forward_decode_pcp_dcp": "9c35f1a9",
}


def is_needed(runner: Runner) -> bool:
    return runner.use_cp


def apply_to_runner(runner: Runner) -> None:
    for backend in attention_backends(runner):
        around(backend, "_forward_decode_pcp_dcp", _attend)


def _attend(
    stock: Callable[[Tensor, AttentionMetadata], Tensor], query: Tensor, metadata: AttentionMetadata
) -> Tensor:
    ends = np.array(metadata.actual_seq_lengths_q[: metadata.num_decodes])
    counts = np.diff(ends, prepend=0)
    if counts.min() == counts.max():
        return stock(query, metadata)
    if not hasattr(metadata, "evened_out"):  # shared by the layers of one step
        metadata.evened_out = _even_out(metadata, ends, counts, query.device)
    even_metadata, spread, collect = metadata.evened_out
    return stock(query.index_select(0, spread), even_metadata).index_select(0, collect)


def _even_out(
    metadata: AttentionMetadata, ends: np.ndarray, counts: np.ndarray, device: torch.device
) -> tuple[AttentionMetadata, Tensor, Tensor]:
    """Metadata for equal rows, and the indices that pad the query and unpad the result."""
    offsets = np.arange(counts.max())
    spread = np.minimum((ends - counts)[:, None] + offsets, ends[:, None] - 1).ravel()
    collect = np.flatnonzero(offsets < counts[:, None])
    even = copy(metadata)
    even.actual_seq_lengths_q = (len(offsets) * np.arange(1, len(counts) + 1)).tolist()
    return even, upload(spread, device), upload(collect, device)
