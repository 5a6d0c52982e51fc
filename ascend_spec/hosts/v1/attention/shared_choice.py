"""`index_share_for_mtp_iteration`: only position 0 runs the indexer, as in GLM-5.2.

A later position attends to the keys that were picked for its request's last accepted row.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad
from vllm.distributed import get_pcp_group, get_tp_group
from vllm_ascend.attention.sfa_v1 import AscendSFAMetadata

from ascend_spec.core.buffers import DraftBuffers

_NO_KEY = -1


class SharedChoice:
    _by_request: Tensor  # [reqs, 1, kept keys]. A graph both writes and reads it

    def __init__(self, buffers: DraftBuffers) -> None:
        self._buffers = buffers

    def __call__(self, pick: Callable[..., Tensor], **inputs: object) -> Tensor:
        """In place of the layer's indexer, which gives [rows of this rank, 1, kept keys]."""
        metadata: AscendSFAMetadata = inputs["attn_metadata"]
        if metadata.draft_rows.number:
            return self._of_later_rows(metadata)
        chosen = pick(**inputs)
        self._by_request = self._of_last_accepted(chosen, metadata)
        return chosen

    def _of_last_accepted(self, chosen: Tensor, metadata: AscendSFAMetadata) -> Tensor:
        reqs = len(metadata.draft_rows.starts) - 1
        rows = self._buffers.sample_rows[:reqs]
        if metadata.dsa_cp_context:  # each tensor-parallel rank has an equal share of the rows
            by_rank = get_tp_group().all_gather(chosen.index_select(0, rows % len(chosen)), dim=0)
            requests = torch.arange(reqs, device=rows.device)
            return by_rank.index_select(0, rows // len(chosen) * reqs + requests)
        own = chosen.index_select(0, rows)
        if not metadata.draft_rows.split:
            return own
        by_rank = get_pcp_group().all_gather(own, dim=0)
        return by_rank.index_select(0, self._buffers.sample_sources[:reqs])

    def _of_later_rows(self, metadata: AscendSFAMetadata) -> Tensor:
        """Padding, and a row past the length limit, has no key."""
        reqs, share = len(self._by_request), metadata.dsa_cp_context
        chosen = self._by_request.masked_fill(metadata.seq_lens[:reqs, None, None] == 0, _NO_KEY)
        rows = share.num_tokens_pad if share else metadata.num_input_tokens
        chosen = pad(chosen, (0, 0, 0, 0, 0, rows - reqs), value=_NO_KEY)
        return chosen[share.local_start : share.local_end_with_pad] if share else chosen
