"""The drafter's attention metadata, and its rows, when the KV cache is spread over ranks."""

from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm_ascend.attention.attention_v1 import AscendMetadata
from vllm_ascend.attention.context_parallel.common_cp import AscendMetadataForDecode

from ascend_spec.core.buffers import PositionViews
from ascend_spec.core.drafter import DraftLoop
from ascend_spec.core.key_lengths import HostLengths
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.step import StepPlan
from ascend_spec.hosts.v1.upload import upload


class ShardedAttention:
    """Each rank attends to its own shard, and the backend merges the results."""

    def __init__(
        self, runner: Any, builder: Any, loop: DraftLoop, windowed: bool, bounded: bool
    ) -> None:
        self._runner, self._builder, self._layout = runner, builder, loop.layout
        positions, table = loop.buffers.num_positions, loop.target.block_table
        self._keys = torch.arange(table.shape[1] * loop.layout.block_size).int().to(table.device)

        def own_mask(rows: int) -> Tensor:
            return table.new_zeros(runner.max_num_reqs, rows, len(self._keys), dtype=torch.bool)

        # Without a window, position 0 has the target's rows and keys, and so the target's mask.
        # One row with an exact length needs none.
        self._masks = {0: own_mask(positions + 1)} if windowed else {}
        self._masks |= {position: own_mask(1) for position in range(1, positions) if bounded}

    def prepare(self, position: int, views: PositionViews, lengths: HostLengths) -> None:
        if position in self._masks:
            reqs = lengths.shape.reqs
            visible = views.visible_keys.view(reqs, -1, 1)
            torch.ge(self._keys, visible, out=self._masks[position][:reqs])

    def metadata(
        self, position: int, views: PositionViews, lengths: HostLengths, common: Any
    ) -> Any:
        if position == 0 and common is not None and self._runner.pcp_manager.num_prefill_reqs:
            return self._with_prefills(views, lengths, common)
        rows, reqs = lengths.shape.rows_at(position), lengths.shape.reqs
        return AscendMetadata(
            num_actual_tokens=rows,
            num_decode_tokens=rows,
            num_decodes=reqs,
            actual_seq_lengths_q=lengths.query_ends(position),
            block_tables=views.block_table,
            slot_mapping=views.slots,
            decode_meta=self._decodes(position, views, lengths, reqs),
        )

    def _decodes(
        self, position: int, views: PositionViews, lengths: HostLengths, count: int
    ) -> Any:
        """For the first `count` requests."""
        local = self._layout.local_lengths(lengths.kv_lengths(position)[:count])
        by_rank = (count, self._runner.pcp_size, self._runner.dcp_size)  # only our entry is read
        targets_mask = None if position else self._runner.pcp_manager.dcp_mtp_attn_mask.gpu
        mask = self._masks.get(position, targets_mask)
        return AscendMetadataForDecode(
            num_computed_tokens_of_pcp_dcp=np.broadcast_to(local[:, None, None], by_rank),
            block_tables=views.block_table[:count],
            dcp_mtp_attn_mask=None if mask is None else mask[:count],
        )

    def _with_prefills(self, views: PositionViews, lengths: HostLengths, common: Any) -> Any:
        """The target's head/tail split and earlier chunks, over the drafter's buffers."""
        own = copy(common)
        # The runner has since overwritten these offsets with those of the unsplit batch.
        own.query_start_loc_cpu = torch.tensor([0, *lengths.query_ends(0)], dtype=torch.int32)
        own.block_table_tensor, own.slot_mapping = views.block_table, views.slots
        metadata = self._builder.build(0, own)
        if metadata.num_decodes:
            metadata.decode_meta = self._decodes(0, views, lengths, metadata.num_decodes)
        return metadata


def own_rows(gathered: Tensor, plan: StepPlan, layout: KVLayout) -> Tensor:
    """This rank's rows of the target's states, which the runner has gathered from all ranks.

    There, a request spans pcp_size times its local rows, and its tokens come first, in order.
    """
    starts, half = (np.repeat(x, plan.local_rows) for x in (plan.row_starts, plan.half_rows))
    row = np.arange(len(starts)) - starts
    head_shift, tail_shift = layout.pcp_rank, 2 * layout.pcp_size - 2 - layout.pcp_rank
    index = starts * layout.pcp_size + row + half * np.where(row < half, head_shift, tail_shift)
    return gathered.index_select(0, upload(index, gathered.device))
