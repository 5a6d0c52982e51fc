"""Sparse attention. Its ops take their lengths from the device, so a graph needs no update."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from vllm.forward_context import get_forward_context
from vllm_ascend.attention.attention_v1 import AscendAttentionState
from vllm_ascend.attention.sfa_v1 import AscendSFAImpl, AscendSFAMetadata, AscendSFAMetadataBuilder
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata

from ascend_spec.core.buffers import DraftBuffers, PositionViews
from ascend_spec.core.seams import Position
from ascend_spec.core.step import StepPlan
from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.attention import split_sparse
from ascend_spec.hosts.v1.attention.shared_choice import SharedChoice
from ascend_spec.hosts.v1.host_types import Runner


@dataclass(frozen=True)
class SparseRows:
    """What a position's metadata is built from, once the layer knows how far it is padded."""

    number: int
    views: PositionViews
    starts: list[int]  # of each request's rows, and the end of the last
    split: StepPlan | None  # if PCP splits a prompt among these rows


class SparseAttention:
    """The host's builder only does device work, so it runs for each position, inside the graph."""

    def __init__(
        self,
        runner: Runner,
        builder: AscendSFAMetadataBuilder,
        backends: Sequence[AscendSFAImpl],
        buffers: DraftBuffers,
    ) -> None:
        self._runner, self._builder = runner, builder
        for backend in backends:
            around(backend, "forward", self._attend)
            if getattr(runner.model_config.hf_text_config, "index_share_for_mtp_iteration", False):
                around(backend, "indexer_select_post_process", SharedChoice(buffers))

    def prepare(self, position: Position) -> None:
        """The layer's own call does it all."""

    def metadata(
        self, position: Position, target: AscendCommonAttentionMetadata | None
    ) -> SparseRows:
        number, views, lengths = position
        split = lengths.plan if number == 0 and lengths.plan.is_split else None
        return SparseRows(number, views, [0, *lengths.query_ends(number)], split)

    def _attend(
        self,
        stock: Callable[..., Tensor],
        name: str,
        states: Tensor,
        cache: object,
        rows: SparseRows | None,
        *rest: object,
    ) -> Tensor:
        return stock(name, states, cache, rows and self._build(rows), *rest)

    def _build(self, rows: SparseRows) -> AscendSFAMetadata:
        metadata = self._builder.build_for_drafting(self._batch(rows), draft_index=1)
        metadata.draft_rows = rows
        if rows.split:
            split_sparse.with_prompts(
                metadata, self._builder, self._runner, rows.split, rows.views.slots
            )
        elif self._runner.pcp_size > 1:
            split_sparse.with_decodes(metadata, self._builder)
        return metadata

    def _batch(self, rows: SparseRows) -> AscendCommonAttentionMetadata:
        """The backend runs all of the model's rows. Padding is a last request, with no key."""
        views, starts, total = rows.views, rows.starts, get_forward_context().num_tokens  # type: ignore[attr-defined]
        positions, table = views.positions, views.block_table
        slots = views.slots[:: self._runner.pcp_size].contiguous()  # those of decodes
        on_device, keys = _starts_and_keys(rows)
        if extra := total - starts[-1]:
            positions, slots = pad(positions, (0, extra)), pad(slots, (0, extra), value=-1)
            table, keys = pad(table, (0, 0, 0, 1)), pad(keys, (0, 1))
            on_device, starts = pad(on_device, (0, 1), value=total), [*starts, total]
        longest, states = int(np.diff(rows.starts).max()), AscendAttentionState
        decodes = longest <= self._builder.decode_threshold
        unread = torch.zeros(len(keys), dtype=torch.int32)
        return AscendCommonAttentionMetadata(
            attn_state=states.SpecDecoding if decodes else states.ChunkedPrefill,
            num_reqs=len(keys),
            num_actual_tokens=total,
            num_input_tokens=total,
            query_start_loc=on_device,
            # These tell decodes from prompts, and padding of any length must pass for a decode.
            query_start_loc_cpu=torch.tensor(rows.starts + rows.starts[-1:] * bool(extra)),
            is_prefilling=unread.bool(),
            max_query_len=longest,
            seq_lens=keys,
            _seq_lens_cpu=unread,
            max_seq_len=0,
            block_table_tensor=table,
            slot_mapping=slots,
            positions=positions,
        )


def _starts_and_keys(rows: SparseRows) -> tuple[Tensor, Tensor]:
    """On the device. A request has the keys up to its last row's."""
    positions, counts = rows.views.positions, np.diff(rows.starts)
    if counts.min() < counts.max() or (rows.number == 0 and counts[0] == 1):  # never in a graph
        starts = upload(np.array(rows.starts, dtype=np.int32), positions.device)
        return starts, positions.index_select(0, starts[1:] - 1) + 1
    each = int(counts[0])
    starts = torch.arange(0, rows.starts[-1] + 1, each, dtype=torch.int32, device=positions.device)
    # Here only padding, or a row past the length limit, has index 0. It gets no key, and under DCP
    # that also keeps the host from deriving a slot for it.
    last = positions[each - 1 :: each]
    return starts, last + (last > 0)
