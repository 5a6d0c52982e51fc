"""The drafter's device memory. A graph holds its addresses, so nothing here is ever rebound."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from torch import Tensor

from ascend_spec.core.step import Shape, Sizes
from ascend_spec.core.verdict import StoredOutcome, Verdict

# Keeps each position's slice 512-byte aligned, as a tensor of its own would be.
_ALIGNMENT = 128


@dataclass(frozen=True)
class TargetBuffers:
    """The runner's own persistent buffers, which the graph reads by address."""

    input_ids: Tensor  # [tokens], of the whole batch even when its rows are split
    block_tables: tuple[Tensor, ...]  # each [reqs, table_width]: of the draft's KV cache groups
    outcome: StoredOutcome | None = None  # else the adapter calls `Verdict.accept`
    refresh_tables: Callable[[], object] | None = None  # device work that they need in each step


@dataclass(frozen=True)
class PositionViews:
    """What one draft position reads."""

    input_ids: Tensor  # [rows]
    positions: Tensor  # [rows]: each row's index among its request's tokens
    slots: Tensor  # [rows * pcp_size]
    block_table: Tensor  # [reqs, table_width]
    visible_keys: Tensor  # [reqs * rows of each]
    exact_rows: Tensor  # [reqs]


@dataclass(frozen=True)
class DraftBuffers(Verdict):
    """Each buffer has one writer. Its comment gives its shape, and its reader.

    K is the number of positions, and W the verify width.
    """

    sizes: Sizes
    # Written by the adapter.
    states: Tensor  # [reqs * W, state_width]; a graph's position 0. They are the target's, packed
    # Written by fill_metadata.
    seq_lens: Tensor  # [K, reqs]; the tools. The kernel derives the next five from these lengths
    positions: Tensor  # [K, rows]; the rotary embedding
    slots: Tensor  # [K, rows * pcp_size]; the KV cache write
    block_tables: Tensor  # [K, reqs, table_width]; attention
    visible_keys: Tensor  # [K, reqs * W]; sharded attention, for its masks
    exact_rows: Tensor  # [K, reqs]; unsharded attention, when its lengths are only bounds
    input_ids: Tensor  # [rows]; the embedding at position 0
    sample_rows: Tensor  # [reqs]; the loop, to pick the rows that it drafts from
    sample_sources: Tensor  # [reqs]; the loop, to pick them among all ranks' after a split prefill
    # Written by the loop.
    tokens: Tensor  # [K, reqs]; the embedding at the next position
    # Written at the end of the loop, from `tokens` and then by the lookup.
    drafts: Tensor  # [reqs, K]; the runner, in its next step

    @cached_property
    def _decode_views(self) -> dict[tuple[int, Shape], PositionViews]:
        return {}

    @cached_property
    def _draft_views(self) -> dict[int, Tensor]:
        return {}

    @classmethod
    def allocate(
        cls,
        sizes: Sizes,
        capacity: Shape,
        table_width: int,
        state_width: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> "DraftBuffers":
        def zeros(*size: int, dtype: torch.dtype = torch.int32) -> Tensor:
            return torch.zeros(size, dtype=dtype, device=device)

        rows, reqs = (-(-n // _ALIGNMENT) * _ALIGNMENT for n in (capacity.rows, capacity.reqs))
        num_positions, width = sizes.num_positions, sizes.verify_width
        verdict = Verdict.for_requests(reqs, device)
        return cls(
            **{each.name: getattr(verdict, each.name) for each in fields(verdict)},
            sizes=sizes,
            states=zeros(capacity.reqs * width, state_width, dtype=dtype),
            seq_lens=zeros(num_positions, reqs),
            positions=zeros(num_positions, rows),
            slots=zeros(num_positions, rows * sizes.layout.pcp_size),
            block_tables=zeros(num_positions, reqs, table_width),
            visible_keys=zeros(num_positions, reqs * width),
            exact_rows=zeros(num_positions, reqs),
            input_ids=zeros(rows),
            sample_rows=zeros(reqs),
            sample_sources=zeros(reqs),
            tokens=zeros(num_positions, reqs),
            drafts=zeros(reqs, num_positions, dtype=torch.int64),
        )

    def for_another_group(self, table_width: int) -> "DraftBuffers":
        """Draft layers in another KV cache group have their own slots and block tables."""
        tables = self.block_tables.new_zeros(*self.block_tables.shape[:2], table_width)
        return replace(self, slots=torch.zeros_like(self.slots), block_tables=tables)

    def drafts_of(self, reqs: int) -> Tensor:
        if reqs not in self._draft_views:
            self._draft_views[reqs] = self.drafts[:reqs]
        return self._draft_views[reqs]

    def views(self, position: int, shape: Shape) -> PositionViews:
        if shape.rows % shape.reqs or shape.width > self.sizes.verify_width:
            return self._slice(position, shape)  # there are too many such shapes to keep
        if (position, shape) not in self._decode_views:
            self._decode_views[position, shape] = self._slice(position, shape)
        return self._decode_views[position, shape]

    def _slice(self, position: int, shape: Shape) -> PositionViews:
        rows = shape.rows_at(position)
        masked_rows = shape.reqs * (1 if position else self.sizes.verify_width)
        return PositionViews(
            input_ids=(self.tokens[position - 1] if position else self.input_ids)[:rows],
            positions=self.positions[position, :rows],
            slots=self.slots[position, : rows * self.sizes.layout.pcp_size],
            block_table=self.block_tables[position, : shape.reqs],
            visible_keys=self.visible_keys[position, :masked_rows],
            exact_rows=self.exact_rows[position, : shape.reqs],
        )
