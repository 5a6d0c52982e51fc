"""Grouped-query attention when the KV cache is spread over ranks."""

from copy import copy

import numpy as np
import torch
from torch import Tensor
from vllm_ascend.attention.attention_v1 import AscendAttentionMetadataBuilder, AscendMetadata
from vllm_ascend.attention.context_parallel.common_cp import AscendMetadataForDecode
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata

from ascend_spec.core.seams import Position
from ascend_spec.core.step import Sizes
from ascend_spec.hosts.v1.host_types import Runner


class ShardMasks:
    """Each position's [requests, rows, keys of this rank], true where a row may not look."""

    def __init__(self, runner: Runner, sizes: Sizes, table: Tensor, uses_bounds: bool) -> None:
        self._runner = runner
        self._keys = torch.arange(table.shape[1] * sizes.layout.block_size).int().to(table.device)

        def own_mask(rows: int) -> Tensor:
            return table.new_zeros(runner.max_num_reqs, rows, len(self._keys), dtype=torch.bool)

        # Without a window, position 0 has the target's rows and keys, and so the target's mask.
        # One row with an exact length needs none.
        self._masks = {0: own_mask(sizes.verify_width)} if sizes.window else {}
        self._masks |= {at: own_mask(1) for at in range(1, sizes.num_positions) if uses_bounds}

    def write(self, position: Position) -> None:
        if position.number in self._masks:
            reqs = position.lengths.shape.reqs
            visible = position.views.visible_keys.view(reqs, -1, 1)
            torch.ge(self._keys, visible, out=self._masks[position.number][:reqs])

    def of(self, position: Position, count: int) -> Tensor | None:
        """For the first `count` requests."""
        targets = None if position.number else self._runner.pcp_manager.dcp_mtp_attn_mask.gpu
        mask = self._masks.get(position.number, targets)
        return None if mask is None else mask[:count]


class ShardedAttention:
    """Each rank attends to its own shard, and the backend merges the results."""

    def __init__(
        self, runner: Runner, builder: AscendAttentionMetadataBuilder, masks: ShardMasks
    ) -> None:
        self._runner, self._builder, self._masks = runner, builder, masks

    def prepare(self, position: Position) -> None:
        self._masks.write(position)

    def metadata(
        self, position: Position, target: AscendCommonAttentionMetadata | None
    ) -> AscendMetadata:
        number, views, lengths = position
        if number == 0 and target is not None and self._runner.pcp_manager.num_prefill_reqs:
            return self._with_prefills(position, target)
        rows, reqs = lengths.shape.rows_at(number), lengths.shape.reqs
        return AscendMetadata(
            num_actual_tokens=rows,
            num_decode_tokens=rows,
            num_decodes=reqs,
            actual_seq_lengths_q=lengths.query_ends(number),
            block_tables=views.block_table,
            slot_mapping=views.slots,
            decode_meta=self._decodes(position, reqs),
        )

    def _decodes(self, position: Position, count: int) -> AscendMetadataForDecode:
        """For the first `count` requests."""
        number, views, lengths = position
        local = lengths.sizes.layout.local_lengths(lengths.kv_lengths(number)[:count])
        by_rank = (count, self._runner.pcp_size, self._runner.dcp_size)  # only our entry is read
        return AscendMetadataForDecode(
            num_computed_tokens_of_pcp_dcp=np.broadcast_to(local[:, None, None], by_rank),
            block_tables=views.block_table[:count],
            dcp_mtp_attn_mask=self._masks.of(position, count),
        )

    def _with_prefills(
        self, position: Position, target: AscendCommonAttentionMetadata
    ) -> AscendMetadata:
        """The target's head/tail split and earlier chunks, over the drafter's buffers."""
        own = copy(target)
        # The builder uploads these without waiting, and the next step rewrites the runner's own.
        own.query_start_loc_cpu = torch.tensor(
            [0, *position.lengths.query_ends(0)], dtype=torch.int32
        )
        own.block_table_tensor, own.slot_mapping = position.views.block_table, position.views.slots
        metadata = self._builder.build(0, own)
        if metadata.num_decodes:
            metadata.decode_meta = self._decodes(position, metadata.num_decodes)
        return metadata
