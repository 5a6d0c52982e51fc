"""Cuts a recorded step into one row a request, in terms that two runs can be compared in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ascend_spec.core.key_lengths import HostLengths
from ascend_spec.observe.runs import DraftRow, StraySlot, Trace


@dataclass(frozen=True)
class RecordedStep:
    number: int
    rank: int
    # One entry a request.
    requests: list[int]
    computed: np.ndarray
    scheduled: np.ndarray
    offered: np.ndarray
    mid_prompt: np.ndarray
    blocks: list[list[int]]

    block_size: int
    pcp_size: int
    lengths: HostLengths | None  # the stock drafter has no taps
    tensors: dict[str, Tensor]

    def add_to(self, trace: Trace) -> None:
        seen = {name: tensor.cpu().numpy() for name, tensor in self.tensors.items()}
        trace.rows += [self._row(index, seen) for index in range(len(self.requests))]
        if self.lengths:
            trace.stray_slots += self._stray_slots(self.lengths, seen["slots"])

    def _row(self, index: int, seen: dict[str, np.ndarray]) -> DraftRow:
        drafts = [] if self.mid_prompt[index] else seen["drafts"][index].tolist()
        gained = (seen["sampled"][index] >= 0).sum() if drafts else 0
        known = self.computed[index] + self.scheduled[index] - self.offered[index] + gained
        margins, metadata = [], []
        if self.lengths:
            margins = seen["margins"][:, index].tolist()
            # The drafts of a row in mid-prompt are thrown away, so only position 0 matters.
            metadata = [self._read(self.lengths, index, at, seen) for at in range(len(drafts) or 1)]
        place = (self.number, self.rank, self.requests[index])
        sizes = (int(self.computed[index]), int(self.scheduled[index]), int(known))
        return DraftRow(*place, *sizes, drafts, margins, metadata)

    def _read(
        self, lengths: HostLengths, index: int, position: int, seen: dict[str, np.ndarray]
    ) -> dict[str, Any]:
        """In the order in which one follows from another."""
        plan = lengths.plan
        first, count = (index, 1) if position else (plan.row_starts[index], plan.local_rows[index])
        keys = int(lengths.kv_lengths(position)[index])
        slots = seen["slots"][position, first * self.pcp_size : (first + count) * self.pcp_size]
        table = seen["block_table"][position, index, : -(-keys // lengths.span)]
        return {
            "seq_lens": int(seen["seq_lens"][position, index]),
            "kv_length": keys,
            "positions": seen["positions"][position, first : first + count].tolist(),
            "slots": [self._own_slot(index, slot) for slot in slots.tolist()],
            "block_table": [self._own_block(index, block) for block in table.tolist()],
            "input_ids": seen["input_ids"][position, first : first + count].tolist(),
        }

    def _own_block(self, index: int, block: int) -> int | str:
        """Two runs may hand out different blocks, so each is numbered within its request."""
        own = self.blocks[index]
        return own.index(block) if block in own else f"foreign block {block}"

    def _own_slot(self, index: int, slot: int) -> int | str:
        if slot < 0:
            return slot
        block = self._own_block(index, slot // self.block_size)
        return block if isinstance(block, str) else block * self.block_size + slot % self.block_size

    def _stray_slots(self, lengths: HostLengths, slots: np.ndarray) -> list[StraySlot]:
        stray = []
        for position in range(lengths.num_positions):
            live = len(self.requests) if position else lengths.plan.num_rows
            for row in range(live, lengths.shape.rows_at(position)):
                if (slot := int(slots[position, row * self.pcp_size])) >= 0:
                    stray.append(StraySlot(self.number, self.rank, position, row, slot))
        return stray
