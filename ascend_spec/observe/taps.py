"""Copies of what each draft position read and gave, taken inside the graph.

They are made on the device and read later, since a wait here could hide a fault of ordering.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.lookup import Lookup
from ascend_spec.hosts.common import adapter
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
        self.first_read = 0
        adapter.load("watch").tap_positions(self)

    def snapshot(self) -> dict[str, Tensor]:
        """Of the last step."""
        if self.lengths is None:
            return {}
        reqs = self.lengths.plan.num_reqs
        taps = self._tensors | {"logits": self._tensors["logits"][:, :reqs, : self._columns]}
        if self._lookup:
            modelled = self._tokens[:, :reqs].T
            taps |= {"modelled": modelled, "looked_up": self._lookup.latest_guesses()}
        return {name: tap.clone() for name, tap in taps.items()}

    def allocate(
        self, read: Mapping[str, Tensor], dtype: torch.dtype, lookup: Lookup | None, tokens: Tensor
    ) -> None:
        self._lookup, self._tokens, lengths = lookup, tokens, read["seq_lens"]
        self._tensors = {"logits": lengths.new_zeros(*lengths.shape, MOST_COLUMNS, dtype=dtype)}
        if not self._logits_only:
            self._tensors |= {name: torch.zeros_like(like) for name, like in read.items()}
            self._tensors["choices"] = lengths.new_zeros(*lengths.shape, 2, dtype=torch.float32)

    def copy_inputs(self, position: int, read: Mapping[str, Tensor]) -> None:
        for name in self._tensors.keys() & read:
            self._tensors[name][position, : len(read[name])].copy_(read[name])

    def copy_logits(self, position: int, logits: Tensor) -> None:
        sample = logits[:, sampled_columns(logits.shape[1])]
        rows, self._columns = sample.shape
        self._tensors["logits"][position, :rows, : self._columns].copy_(sample)
        if not self._logits_only:
            self._tensors["choices"][position, :rows].copy_(clarity(logits))
