"""Presents each position's buffers and lengths as vllm-ascend's attention metadata."""

from typing import Any

from torch import Tensor
from vllm_ascend.attention.attention_v1 import AscendAttentionState, AscendMetadata

from ascend_spec.core.buffers import PositionViews
from ascend_spec.core.lengths import HostLengths


class PagedAttention:
    """Every position reads its keys from the paged cache, a first prompt chunk too."""

    def __init__(self, causal_mask: Tensor) -> None:
        self._causal_mask = causal_mask

    def metadata(
        self, position: int, views: PositionViews, lengths: HostLengths, common: Any
    ) -> Any:
        return AscendMetadata(
            attn_state=AscendAttentionState.ChunkedPrefill,
            attn_mask=self._causal_mask,
            num_actual_tokens=len(views.positions),
            actual_seq_lengths_q=lengths.query_ends(position),
            seq_lens_list=lengths.kv_lengths(position).tolist(),
            block_tables=views.block_table,
            slot_mapping=views.slots,
        )
