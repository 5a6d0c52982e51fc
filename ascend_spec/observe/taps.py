"""Copies of what each draft position read and gave, taken inside the graph.

They are made on the device and read later, since a wait here could hide a fault of ordering.
"""

from collections.abc import Callable

import torch
import wrapt
from torch import Tensor

from ascend_spec.core.buffers import DraftBuffers
from ascend_spec.core.drafter import Drafter
from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.seams import Host, Position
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
        self.lengths: KeyLengths | None = None  # of the last step. The stock drafter leaves None
        wrapt.wrap_function_wrapper(Drafter, "__init__", self._allocate)
        wrapt.wrap_function_wrapper(Drafter, "_begin", self._note_lengths)
        wrapt.wrap_function_wrapper(Drafter, "forward", self._tap)

    def snapshot(self) -> dict[str, Tensor]:
        """Of the last step."""
        if self.lengths is None:
            return {}
        live = self._tensors["logits"][:, : self.lengths.plan.num_reqs, : self._columns]
        taps = self._tensors | {"logits": live}
        if lookup := self._drafter.lookup:
            modelled = self._drafter.buffers.for_batch(self.lengths.plan.num_reqs).tokens
            taps |= {"modelled": modelled, "looked_up": lookup.latest_guesses()}
        return {name: tap.clone() for name, tap in taps.items()}

    def _allocate(
        self, init: Callable[..., None], drafter: Drafter, args: tuple, kwargs: dict
    ) -> None:
        init(*args, **kwargs)
        self._drafter, b = drafter, drafter.buffers
        self._tensors = {"logits": b.states.new_zeros(*b.seq_lens.shape, MOST_COLUMNS)}
        if not self._logits_only:
            read = {"seq_lens": b.seq_lens, "positions": b.positions, "slots": b.slots}
            read |= {"block_table": b.block_tables, "input_ids": b.positions}
            read |= {"visible_keys": b.visible_keys, "exact_rows": b.exact_rows}
            self._tensors |= {name: torch.zeros_like(like) for name, like in read.items()}
            self._tensors["choices"] = b.states.new_zeros(*b.seq_lens.shape, 2, dtype=torch.float32)

    def _note_lengths(
        self, begin: Callable[..., list[Position]], _: Drafter, args: tuple, kwargs: dict
    ) -> list[Position]:
        positions = begin(*args, **kwargs)
        self.lengths = positions[0].lengths
        return positions

    def _tap(
        self,
        forward: Callable[..., tuple[Tensor, Tensor]],
        drafter: Drafter,
        args: tuple[Position, Host, Tensor],
        kwargs: dict,
    ) -> tuple[Tensor, Tensor]:
        position, host, _ = args
        if host.attention is None:
            return forward(*args)
        if not self._logits_only:
            self._copy_inputs(position, drafter.buffers)
        logits, states = forward(*args)
        sample = logits[:, sampled_columns(logits.shape[1])]
        rows, self._columns = sample.shape
        self._tensors["logits"][position.number, :rows, : self._columns].copy_(sample)
        if not self._logits_only:
            self._tensors["choices"][position.number, :rows].copy_(clarity(logits))
        return logits, states

    def _copy_inputs(self, position: Position, buffers: DraftBuffers) -> None:
        read = vars(position.views) | {"seq_lens": buffers.seq_lens[position.number]}
        for name in self._tensors.keys() & read:
            self._tensors[name][position.number, : len(read[name])].copy_(read[name])
