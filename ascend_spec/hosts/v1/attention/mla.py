"""Multi-head latent attention (MLA), over one rank's own cache or over shards of it."""

from collections.abc import Callable, Sequence
from copy import copy

import torch
from torch import Tensor
from vllm_ascend.attention.attention_v1 import AscendAttentionState
from vllm_ascend.attention.mla_v1 import (
    AscendMLADecodeMetadata,
    AscendMLAImpl,
    AscendMLAMetadata,
    AscendMLAMetadataBuilder,
)
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata

from ascend_spec.core.buffers import DraftBuffers
from ascend_spec.core.seams import Position
from ascend_spec.hosts.common.angles import Angles
from ascend_spec.hosts.common.queries import repeat_rows
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.attention.context_parallel import ShardMasks
from ascend_spec.hosts.v1.host_types import Runner


class _Latent:
    """The backend has two ways. Decode rows attend to the cache, and a prompt to expanded keys."""

    def __init__(self, builder: AscendMLAMetadataBuilder, angles: Angles) -> None:
        self._builder, self._angles = builder, angles
        self._causal_mask = builder.attn_mask_builder.get_splitfuse_attn_mask()

    def prepare(self, position: Position) -> None:
        self._angles.gather(position.views.positions)

    def metadata(
        self, position: Position, target: AscendCommonAttentionMetadata | None
    ) -> AscendMLAMetadata:
        number, views, lengths = position
        if number == 0 and target is not None and self._has_prefills(position):
            return self._with_prefills(position, target)
        rows, reqs = lengths.shape.rows_at(number), lengths.shape.reqs
        return AscendMLAMetadata(
            attn_state=AscendAttentionState.SpecDecoding,
            num_actual_tokens=rows,
            num_actual_tokens_pcp_padded=len(views.slots),
            num_decode_tokens=rows,
            num_decodes=reqs,
            num_prefills=0,
            query_lens=_differences(lengths.query_ends(number)),
            slot_mapping=self._decode_slots(position),
            block_tables=views.block_table,
            decode=self._decodes(position, reqs),
            query_start_loc=None,
            seq_lens=None,
            seq_lens_cpu=None,
        )

    def _has_prefills(self, position: Position) -> bool:
        raise NotImplementedError

    def _decode_slots(self, position: Position) -> Tensor:
        return position.views.slots

    def _decodes(self, position: Position, count: int) -> AscendMLADecodeMetadata:
        """For the first `count` requests."""
        number, views, lengths = position
        ends = lengths.query_ends(number)[:count]
        cos, sin = self._angles.of_rows(0, ends[-1])
        return AscendMLADecodeMetadata(
            actual_seq_lengths_q=ends,
            seq_lens_list=lengths.kv_lengths(number)[:count].tolist(),
            block_table=views.block_table[:count],
            attn_mask=self._causal_mask,
            cos=cos,
            sin=sin,
            input_positions=None,
            seq_lens=None,
            max_seq_lens=0,
        )

    def _with_prefills(
        self, position: Position, target: AscendCommonAttentionMetadata
    ) -> AscendMLAMetadata:
        """The target's earlier chunks and head/tail split, over the drafter's buffers."""
        views, own = position.views, copy(target)
        # Under PCP, the builder packs the slots in place.
        own.block_table_tensor, own.slot_mapping = views.block_table, views.slots.clone()
        own.positions, own.attn_state = views.positions, AscendAttentionState.ChunkedPrefill
        metadata = self._builder.build(0, own)
        prompts = self._angles.of_rows(metadata.num_decode_tokens, len(views.positions))
        metadata.prefill.cos, metadata.prefill.sin = prompts
        if metadata.num_decodes:
            metadata.decode = self._decodes(position, metadata.num_decodes)
        return metadata


class LatentAttention(_Latent):
    def __init__(
        self, builder: AscendMLAMetadataBuilder, angles: Angles, backends: Sequence[AscendMLAImpl]
    ) -> None:
        super().__init__(builder, angles)
        for backend in backends:
            around(backend, "_forward_decode", _attend_within_bounds)

    def _has_prefills(self, position: Position) -> bool:
        return position.lengths.plan.scheduled.max() > position.lengths.sizes.verify_width

    def _decodes(self, position: Position, count: int) -> AscendMLADecodeMetadata:
        (number, views, lengths), decodes = position, super()._decodes(position, count)
        decodes.exact_rows = None
        if number > 0 and lengths.are_bounds:
            decodes.exact_rows = views.exact_rows
            decodes.actual_seq_lengths_q = lengths.query_ends(number, lengths.sizes.verify_width)
        return decodes


class ShardedLatentAttention(_Latent):
    """Each rank attends to its own shard, and the backend merges the results."""

    def __init__(
        self,
        runner: Runner,
        builder: AscendMLAMetadataBuilder,
        angles: Angles,
        masks: ShardMasks,
        buffers: DraftBuffers,
    ) -> None:
        super().__init__(builder, angles)
        self._runner, self._masks = runner, masks
        self._packed_slots = torch.zeros_like(buffers.input_ids)

    def prepare(self, position: Position) -> None:
        super().prepare(position)
        self._masks.write(position)
        # The kernel puts a decode's slots pcp_size apart, as the GQA backend reads them.
        self._decode_slots(position).copy_(position.views.slots[:: self._runner.pcp_size])

    def _has_prefills(self, position: Position) -> bool:
        return self._runner.pcp_manager.num_prefill_reqs > 0

    def _decode_slots(self, position: Position) -> Tensor:
        return self._packed_slots[: len(position.views.positions)]

    def _decodes(self, position: Position, count: int) -> AscendMLADecodeMetadata:
        decodes, layout = super()._decodes(position, count), position.lengths.sizes.layout
        keys = position.lengths.kv_lengths(position.number)[:count]
        decodes.cp_seq_len = layout.local_lengths(keys).tolist()
        decodes.dcp_mtp_attn_mask = self._masks.of(position, count)
        return decodes


def _differences(ends: list[int]) -> list[int]:
    return [end - start for start, end in zip([0, *ends], ends, strict=False)]


def _attend_within_bounds(
    stock: Callable[..., Tensor],
    latent_query: Tensor,
    rotary_query: Tensor,
    latent_cache: Tensor,
    rotary_cache: Tensor,
    block_size: int,
    metadata: AscendMLAMetadata,
    query_scale: Tensor | None,
) -> Tensor:
    """As in common/queries.py: the query is repeated, and one copy sees exactly the right keys."""
    rest = (latent_cache, rotary_cache, block_size, metadata, query_scale)
    if (exact_rows := metadata.decode.exact_rows) is None:
        return stock(latent_query, rotary_query, *rest)
    copies = metadata.decode.actual_seq_lengths_q[0]
    repeated = (repeat_rows(part, copies) for part in (latent_query, rotary_query))
    return stock(*repeated, *rest).index_select(0, exact_rows)
