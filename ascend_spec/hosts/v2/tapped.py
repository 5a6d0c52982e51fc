"""Shows a tap what each position of our speculator reads and gives."""

from collections.abc import Callable

import torch
from torch import Tensor

from ascend_spec.hosts.common.observed import PositionTap
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.speculator import Speculator

_INPUTS = ("seq_lens", "positions", "input_ids")


def cache_group(speculator: Speculator | None) -> int:
    groups = getattr(speculator, "attn_groups", ())
    return next((group.kv_cache_group_id for own in groups for group in own), 0)


class Tapped:
    def __init__(self, own: Speculator, tap: PositionTap) -> None:
        self._own, self._tap = own, tap
        self._width = -(-own.max_model_len // own.sizes.layout.block_size)
        each = own.input_buffers.seq_lens.new_zeros(own.num_speculative_steps, own.max_num_reqs)
        read = dict.fromkeys((*_INPUTS, "slots", "exact_rows"), each)
        read["block_table"] = each.new_zeros(*each.shape, self._width)
        tap.allocate(read, own.dtype, own.lookup, own.lookup.modelled if own.lookup else each)
        around(own.keys, "count", self._note_lengths)
        around(own.keys, "block_table", self._copy_table)
        around(own.keys, "exact_rows", self._copy_exact_rows)
        around(own, "_decode", self._copy_inputs)
        around(own, "compute_draft_logits", self._copy_logits)

    def _note_lengths(self, stock: Callable[[object], None], valid_counts: object) -> None:
        stock(valid_counts)
        self._tap.lengths = self._own.keys.later

    def _copy_table(self, stock: Callable[[Tensor], Tensor], table: Tensor) -> Tensor:
        table = stock(table)
        if position := self._own.keys.position:
            self._tap.copy_inputs(position, {"block_table": table[:, : self._width]})
        return table

    def _copy_exact_rows(self, stock: Callable[[int], Tensor], reqs: int) -> Tensor:
        rows = stock(reqs)
        self._tap.copy_inputs(self._own.keys.position, {"exact_rows": rows})
        return rows

    def _copy_inputs(self, stock: Callable[..., None], reqs: int, *args: object) -> None:
        own = self._own
        read = {name: getattr(own.input_buffers, name)[:reqs] for name in _INPUTS}
        slots = own.block_tables.slot_mappings[cache_group(own), :reqs]
        read["slots"] = torch.nn.functional.pad(slots, (0, own.max_num_reqs - reqs), value=-1)
        self._tap.copy_inputs(own.keys.position + 1, read)
        stock(reqs, *args)

    def _copy_logits(self, stock: Callable[..., Tensor], *args: object) -> Tensor:
        own, logits = self._own, stock(*args)
        tapped = logits[: own.max_num_reqs]
        # The host scatters EAGLE3's logits over the target's whole vocabulary.
        if (offsets := getattr(own.model, "draft_id_to_target_id", None)) is not None:
            tapped = tapped[:, torch.arange(len(offsets), device=offsets.device) + offsets]
        self._tap.copy_logits(own.keys.position, tapped)
        return logits
