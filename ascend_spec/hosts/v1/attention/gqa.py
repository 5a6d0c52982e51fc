"""Grouped-query attention over one rank's own KV cache."""

from collections.abc import Iterable

from vllm_ascend.attention.attention_mask import AttentionMaskBuilder
from vllm_ascend.attention.attention_v1 import AscendAttentionState, AscendMetadata
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata

from ascend_spec.core.seams import Position
from ascend_spec.hosts.common.queries import attend_within_bounds
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import AttentionBackend


class PagedAttention:
    """Every position reads its keys from the paged cache, a first prompt chunk too."""

    def __init__(self, masks: AttentionMaskBuilder, backends: Iterable[AttentionBackend]) -> None:
        self._causal_mask = masks.get_splitfuse_attn_mask  # the host keeps one for all
        self._causal_mask()  # built now, and not during a capture
        for backend in backends:
            around(backend, "forward_impl", attend_within_bounds)

    def prepare(self, position: Position) -> None:
        """The causal mask is all that it needs."""

    def metadata(
        self, position: Position, target: AscendCommonAttentionMetadata | None
    ) -> AscendMetadata:
        number, views, lengths = position
        repeated = number > 0 and lengths.are_bounds
        rows_each = lengths.sizes.verify_width if repeated else 1
        metadata = AscendMetadata(
            attn_state=AscendAttentionState.ChunkedPrefill,
            attn_mask=self._causal_mask(),
            num_actual_tokens=views.positions.shape[0],
            actual_seq_lengths_q=lengths.query_ends(number, rows_each),
            seq_lens_list=lengths.kv_lengths(number).tolist(),
            block_tables=views.block_table,
            slot_mapping=views.slots,
        )
        metadata.exact_rows = views.exact_rows if repeated else None
        return metadata
