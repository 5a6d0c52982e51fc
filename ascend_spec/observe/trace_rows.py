"""Cuts a recorded step into one row a request, in terms that two runs can be compared in."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.hosts.common.observed import ObservedBatch
from ascend_spec.observe.lookup_rows import LookupRow
from ascend_spec.observe.runs import Choice, DraftRow, StraySlot, Trace, request_number

_Seen = dict[str, np.ndarray]


def _to_host(tensor: Tensor) -> np.ndarray:
    tensor = tensor.cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


@dataclass(frozen=True)
class RecordedStep:
    number: int
    rank: int
    batch: ObservedBatch
    lengths: KeyLengths | None  # the host's loop has no taps
    tensors: dict[str, Tensor]

    def add_to(self, trace: Trace) -> None:
        seen, batch = {name: _to_host(tensor) for name, tensor in self.tensors.items()}, self.batch
        gained = np.where(batch.mid_prompt, 0, (seen["sampled"] >= 0).sum(axis=1))
        first_rows = np.cumsum(batch.offered + 1) - batch.offered - 1
        for index, name in enumerate(batch.names):
            outputs = seen["outputs"][first_rows[index] :][: gained[index]].tolist()
            trace.outputs.setdefault(request_number(name), []).extend(Choice(*c) for c in outputs)
            trace.rows.append(self._row(index, gained[index], seen))
        if self.lengths and "drafts" in seen:
            trace.layout = self.lengths.sizes.layout
            positions = seen["drafts"].shape[1]
            trace.stray_slots += self._stray_slots(self.lengths, seen["slots"], positions)

    def _row(self, index: int, gained: int, seen: _Seen) -> DraftRow:
        batch = self.batch
        drafts = seen["drafts"][index].tolist() if gained and "drafts" in seen else []
        computed, scheduled, offered = (
            int(each[index]) for each in (batch.computed, batch.scheduled, batch.offered)
        )
        known = computed + scheduled - offered + int(gained)
        place = (self.number, self.rank, request_number(batch.names[index]))
        row = DraftRow(*place, computed, scheduled, offered, known, drafts)
        if drafts and "looked_up" in seen:
            row = LookupRow.of(
                row, seen["modelled"][index], seen["looked_up"][index], seen["is_blind"]
            )
        if self.lengths is None:
            return row
        return replace(
            row,
            choices=[Choice(*each) for each in seen["choices"][: len(drafts), index].tolist()],
            logits=list(seen["logits"][: len(drafts), index]),
            # The drafts of a row in mid-prompt are thrown away, so only position 0 matters.
            metadata=[self._read(self.lengths, index, at, seen) for at in range(len(drafts) or 1)],
        )

    def _read(
        self, lengths: KeyLengths, index: int, position: int, seen: _Seen
    ) -> dict[str, object]:
        """In the order in which one follows from another."""
        plan, layout = lengths.plan, lengths.sizes.layout
        first, count = (index, 1) if position else (plan.row_starts[index], plan.local_rows[index])
        keys = int(lengths.kv_lengths(position)[index])
        slots = seen["slots"][position, first * layout.pcp_size : (first + count) * layout.pcp_size]
        table = seen["block_table"][position, index, : -(-keys // layout.span)]
        seen_keys = {"keys": self._keys(lengths, index, position, seen)} if position else {}
        return {
            "seq_lens": int(seen["seq_lens"][position, index]),
            "kv_length": keys,
            **seen_keys,
            "positions": seen["positions"][position, first : first + count].tolist(),
            "slots": [self._own_slot(index, slot, layout.block_size) for slot in slots.tolist()],
            "block_table": [self._own_block(index, block) for block in table.tolist()],
            "input_ids": seen["input_ids"][position, first : first + count].tolist(),
        }

    @staticmethod
    def _keys(lengths: KeyLengths, index: int, position: int, seen: _Seen) -> int:
        """How many of this rank's keys a later position's one query attends to."""
        sizes, given = lengths.sizes, lengths.kv_lengths(position)[index]
        if not lengths.are_bounds:
            return int(sizes.layout.local_lengths(given))
        if sizes.layout.world > 1:
            return int(seen["visible_keys"][position, index])
        last_copy = (index + 1) * sizes.verify_width - 1
        return int(given - last_copy + seen["exact_rows"][position, index])

    def _own_block(self, index: int, block: int) -> int | str:
        """Two runs may hand out different blocks, so each is numbered within its request."""
        own = self.batch.blocks[index]
        return own.index(block) if block in own else f"foreign block {block}"

    def _own_slot(self, index: int, slot: int, block_size: int) -> int | str:
        if slot < 0:
            return slot
        block = self._own_block(index, slot // block_size)
        return block if isinstance(block, str) else block * block_size + slot % block_size

    def _stray_slots(
        self, lengths: KeyLengths, slots: np.ndarray, seen_positions: int
    ) -> list[StraySlot]:
        stray, plan, sizes = [], lengths.plan, lengths.sizes
        for position in range(seen_positions):
            live = plan.num_reqs if position else plan.num_rows
            for row in range(live, lengths.shape.rows_at(position)):
                if (slot := int(slots[position, row * sizes.layout.pcp_size])) >= 0:
                    stray.append(StraySlot(self.number, self.rank, position, row, slot))
        return stray
