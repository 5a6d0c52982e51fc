"""The drafter's device memory. A graph holds its addresses, so nothing here is ever rebound."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ascend_spec.core.plan import PLAN_FIELDS, Shape

# Keeps each position's slice 512-byte aligned, so that no two cores write one cache line.
_ALIGNMENT = 128


@dataclass(frozen=True)
class PositionViews:
    """What one draft position reads."""

    input_ids: Tensor  # [rows]
    positions: Tensor  # [rows]
    slots: Tensor  # [rows * pcp_size]
    block_table: Tensor  # [reqs, table_width]


@dataclass(frozen=True)
class DraftBuffers:
    """Each buffer has one writer. Its comment gives its shape, for K positions, and its reader."""

    # Written from the host.
    plan: Tensor  # [1 + reqs, PLAN_FIELDS]; both kernels
    hidden: Tensor  # [rows, hidden_size]; the draft model at position 0
    # Written by accept_tokens.
    next_ids: Tensor  # [reqs]; fill_metadata, and the runner
    valid_counts: Tensor  # [reqs]; the runner
    rejected: Tensor  # [reqs]; fill_metadata
    seq_lens: Tensor  # [K, reqs]; fill_metadata, which derives the next three from it
    # Written by fill_metadata.
    positions: Tensor  # [K, rows]; the rotary embedding
    slots: Tensor  # [K, rows * pcp_size]; the KV cache write
    block_tables: Tensor  # [K, reqs, table_width]; attention
    input_ids: Tensor  # [rows]; the embedding at position 0
    sample_rows: Tensor  # [reqs]; the loop, to pick the rows that it drafts from
    sample_sources: Tensor  # [reqs]; the loop, to pick them among all ranks' after a split prefill
    # Written by the loop.
    tokens: Tensor  # [K, reqs]; the embedding at the next position
    drafts: Tensor  # [reqs, K]; the runner, in its next step

    @classmethod
    def allocate(
        cls,
        num_positions: int,
        capacity: Shape,
        table_width: int,
        pcp_size: int,
        hidden_size: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> "DraftBuffers":
        def zeros(*size: int, dtype: torch.dtype = torch.int32) -> Tensor:
            return torch.zeros(size, dtype=dtype, device=device)

        rows, reqs = (-(-n // _ALIGNMENT) * _ALIGNMENT for n in (capacity.rows, capacity.reqs))
        return cls(
            plan=zeros(1 + reqs, PLAN_FIELDS),
            hidden=zeros(rows, hidden_size, dtype=dtype),
            next_ids=zeros(reqs),
            valid_counts=zeros(reqs, dtype=torch.int64),
            rejected=zeros(reqs),
            seq_lens=zeros(num_positions, reqs),
            positions=zeros(num_positions, rows),
            slots=zeros(num_positions, rows * pcp_size),
            block_tables=zeros(num_positions, reqs, table_width),
            input_ids=zeros(rows),
            sample_rows=zeros(reqs),
            sample_sources=zeros(reqs),
            tokens=zeros(num_positions, reqs),
            drafts=zeros(reqs, num_positions, dtype=torch.int64),
        )

    @property
    def num_positions(self) -> int:
        return len(self.seq_lens)

    def views(self, position: int, shape: Shape) -> PositionViews:
        """The one way in for dummy runs, capture, replay and eager steps alike."""
        rows = shape.rows_at(position)
        slots_per_row = self.slots.shape[1] // self.positions.shape[1]
        return PositionViews(
            input_ids=(self.tokens[position - 1] if position else self.input_ids)[:rows],
            positions=self.positions[position, :rows],
            slots=self.slots[position, : rows * slots_per_row],
            block_table=self.block_tables[position, : shape.reqs],
        )
