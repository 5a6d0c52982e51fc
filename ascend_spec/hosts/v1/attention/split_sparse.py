"""What sparse attention needs under PCP, for the target's layers and the draft's.

Each function completes the metadata that the unsharded builder has made. A layer then gathers the
requests' blocks from all ranks, and attends to them as one rank would.
"""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ascend_spec.core.step import StepPlan
from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.host_types import Runner

if TYPE_CHECKING:
    from vllm_ascend.attention.context_parallel.sfa_cp import AscendSFACPMetadataBuilder as Builder
    from vllm_ascend.attention.sfa_v1 import AscendSFAMetadata


def with_decodes(metadata: "AscendSFAMetadata", builder: "Builder") -> None:
    """Every rank has every row, and the metadata must have one slot for each."""
    from vllm_ascend.attention.context_parallel.common_cp import AscendPCPMetadata

    metadata.num_decodes, metadata.num_prefills = len(metadata.seq_lens), 0
    metadata.num_decode_tokens = metadata.num_input_tokens
    metadata.sfa_cp_metadata = AscendPCPMetadata(block_arange=builder.block_arange_buffer)


def with_prompts(
    metadata: "AscendSFAMetadata", builder: "Builder", runner: Runner, plan: StepPlan, slots: Tensor
) -> None:
    """`slots` covers each prompt's whole padded chunk, and has a decode's pcp_size apart."""
    with_decodes(metadata, builder)
    size, rank, device = runner.pcp_size, runner.pcp_rank, slots.device
    decodes = runner.pcp_manager.num_decode_reqs
    decode_rows = int(plan.row_starts[decodes])
    metadata.num_decodes, metadata.num_prefills = decodes, plan.num_reqs - decodes
    metadata.num_decode_tokens, metadata.slot_mapping = decode_rows, slots[: plan.num_rows * size]

    own, targets = metadata.sfa_cp_metadata, runner.pcp_manager.long_seq_metadata
    own.q_head_idx, own.q_tail_idx = targets.q_head_idx_tensor, targets.q_tail_idx_tensor
    own.q_full_idx = targets.q_full_idx
    # For each slot, its row among those of all ranks. The first rank's serve for a decode.
    own.pcp_allgather_restore_idx = torch.cat(
        [
            upload(np.arange(decode_rows).repeat(size), device),
            targets.pcp_allgather_restore_idx[decode_rows * size :],
        ]
    )
    # A head or a tail sees the earlier chunks, and this chunk's pieces up to its own.
    keys = plan.computed + np.outer([rank + 1, 2 * size - rank], plan.half_rows)
    own.head_attn_nomask_seqlens, own.tail_attn_nomask_seqlens = upload(keys.astype("i4"), device)
    own.prefill_q_cum_seqlens = upload((plan.row_ends[decodes:] - decode_rows).astype("i4"), device)
    table = pad(metadata.block_table[: plan.num_reqs], (0, 1))  # padding may pass the last block
    own.valid_block_ids, own.block_table_cp = builder.build_prefill_compact_block_metadata(
        table, decodes
    )
