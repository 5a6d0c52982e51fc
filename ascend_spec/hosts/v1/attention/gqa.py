"""Presents each position's buffers and lengths as vllm-ascend's attention metadata."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from vllm_ascend.attention.attention_v1 import AscendAttentionState, AscendMetadata

from ascend_spec.core.buffers import DraftBuffers, PositionViews
from ascend_spec.core.key_lengths import HostLengths
from ascend_spec.hosts.common.wrapping import around


class Attention(Protocol):
    def prepare(self, position: int, views: PositionViews, lengths: HostLengths) -> None:
        """Device work that a position's attention needs first. A graph captures it."""

    def metadata(
        self, position: int, views: PositionViews, lengths: HostLengths, common: Any
    ) -> Any:
        """Host work alone. `common` is the target's metadata, or None in a dummy run."""


@dataclass(frozen=True)
class StepAttention:
    """The attention of one step's positions."""

    attention: Attention
    layer_names: list[str]
    buffers: DraftBuffers
    lengths: HostLengths
    common: Any

    def prepare(self, position: int) -> None:
        self.attention.prepare(position, self._views(position), self.lengths)

    def metadata(self, position: int) -> Any:
        return self.attention.metadata(position, self._views(position), self.lengths, self.common)

    def by_layer(self, position: int) -> dict[str, Any]:
        return dict.fromkeys(self.layer_names, self.metadata(position))

    def _views(self, position: int) -> PositionViews:
        return self.buffers.views(position, self.lengths.shape)


class PagedAttention:
    """Every position reads its keys from the paged cache, a first prompt chunk too."""

    def __init__(self, masks: Any, backends: list[Any]) -> None:
        self._causal_mask = masks.get_splitfuse_attn_mask  # the host keeps one for all
        self._causal_mask()  # built now, and not during a capture
        for backend in backends:
            around(backend, "forward_impl", _attend_within_bounds)

    def prepare(self, position: int, views: PositionViews, lengths: HostLengths) -> None:
        """The causal mask is all that it needs."""

    def metadata(
        self, position: int, views: PositionViews, lengths: HostLengths, common: Any
    ) -> Any:
        repeated = position > 0 and lengths.are_bounds
        rows_each = lengths.num_positions + 1 if repeated else 1
        metadata = AscendMetadata(
            attn_state=AscendAttentionState.ChunkedPrefill,
            attn_mask=self._causal_mask(),
            num_actual_tokens=views.positions.shape[0],
            actual_seq_lengths_q=lengths.query_ends(position, rows_each),
            seq_lens_list=lengths.kv_lengths(position).tolist(),
            block_tables=views.block_table,
            slot_mapping=views.slots,
        )
        metadata.exact_rows = views.exact_rows if repeated else None
        return metadata


def _attend_within_bounds(stock: Callable[..., Tensor], query: Tensor, *rest: Any) -> Tensor:
    """Attends to exactly the right keys, given only a bound on how many they are.

    Causal attention gives each earlier row of a request one key fewer. So the one query is
    repeated K + 1 times, and the kernel says which copy has seen the right number.
    """
    *kv, metadata, output = rest
    if (exact_rows := metadata.exact_rows) is None:
        return stock(query, *rest)
    requests = len(exact_rows)
    copies = metadata.actual_seq_lengths_q[0]
    repeated = query[:requests, None].expand(-1, copies, -1, -1).contiguous().flatten(0, 1)
    attended = stock(repeated, *kv, metadata, torch.empty_like(repeated))
    torch.index_select(attended, 0, exact_rows, out=output[:requests])
    return output
