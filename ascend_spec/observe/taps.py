"""Copies of what each draft position read and gave, taken inside the graph.

They are made on the device and read later, since a wait here could hide a fault of ordering.
"""

from collections.abc import Callable

import torch
import wrapt
from torch import Tensor

from ascend_spec.core.drafter import Drafter
from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.lookup import Lookup
from ascend_spec.core.seams import Position
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.observe.runs import MOST_COLUMNS, sampled_columns


def clarity(logits: Tensor) -> Tensor:
    """[rows, 2]: the fields of a `Choice` of each row's best token."""
    wide = logits.float()
    top, scale = wide.topk(2).values, wide.std(-1)
    return torch.stack([top[:, 0] - top[:, 1], scale], dim=1)


class Taps:
    """Create it before the engine loads, so that every capture includes the copies."""

    def __init__(self, logits_only: bool = False) -> None:
        self._logits_only, self._columns = logits_only, 0
        self._tensors: dict[str, Tensor] = {}  # each [positions, ...]
        self.lengths: KeyLengths | None = None  # of the last step. The host's loop leaves None
        self._lookup: tuple[Lookup, int] | None = None  # with its number of drafts
        wrapt.wrap_function_wrapper(Drafter, "__init__", self._attach)
        wrapt.wrap_function_wrapper(Lookup, "revise", self._note_lookup)

    def snapshot(self) -> dict[str, Tensor]:
        """Of the last step. After a loop of the host's, it has only the lookup's."""
        taps = dict(self._tensors)
        if self.lengths:
            taps["logits"] = taps["logits"][:, : self.lengths.plan.num_reqs, : self._columns]
        if self._lookup and len(self._lookup[0].rows):
            lookup, count = self._lookup
            taps["modelled"], taps["looked_up"] = lookup.latest_guesses(count)
            taps["is_blind"] = torch.tensor(lookup.is_blind)
        return {name: tap.clone() for name, tap in taps.items()}

    def _note_lookup(self, revise: Callable[..., None], own: Lookup, args: tuple, _: dict) -> None:
        self._lookup = (own, args[2].shape[1])
        revise(*args)

    def _attach(self, init: Callable[..., None], own: Drafter, args: tuple, kwargs: dict) -> None:
        init(*args, **kwargs)
        self._drafter, b = own, own.buffers
        each = b.seq_lens.shape
        self._tensors = {"logits": b.states.new_zeros(*each, MOST_COLUMNS)}
        if not self._logits_only:
            read = {"seq_lens": b.seq_lens, "positions": b.positions, "slots": b.slots}
            read |= {"block_table": b.block_tables, "input_ids": b.positions}
            read |= {"visible_keys": b.visible_keys, "exact_rows": b.exact_rows}
            self._tensors |= {name: torch.zeros_like(like) for name, like in read.items()}
            self._tensors["choices"] = b.states.new_zeros(*each, 2, dtype=torch.float32)
        around(own, "_positions", self._note_lengths)
        around(own, "forward", self._copy_inputs)
        around(own, "choose", self._copy_logits)

    def _note_lengths(self, stock: Callable[..., list[Position]], *step: object) -> list[Position]:
        positions = stock(*step)
        self.lengths = positions[0].lengths
        return positions

    def _copy_inputs(
        self, stock: Callable[..., object], position: Position, *rest: object
    ) -> object:
        number, views, _ = position
        read = vars(views) | {"seq_lens": self._drafter.buffers.seq_lens[number]}
        for name in self._tensors.keys() & read:
            self._tensors[name][number, : len(read[name])].copy_(read[name])
        return stock(position, *rest)

    def _copy_logits(
        self, stock: Callable[..., Tensor], logits: Tensor, position: Position
    ) -> Tensor:
        """Over the draft's own vocabulary."""
        sample = logits[:, sampled_columns(logits.shape[1])]
        rows, self._columns = sample.shape
        self._tensors["logits"][position.number, :rows, : self._columns].copy_(sample)
        if not self._logits_only:
            self._tensors["choices"][position.number, :rows].copy_(clarity(logits))
        return stock(logits, position)
