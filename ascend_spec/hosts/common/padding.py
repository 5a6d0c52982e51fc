"""Inputs of the size, and at the addresses, that the runner's graphs and collectives ask for."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from wrapt import ObjectProxy

from ascend_spec.core.seams import DraftModel

_MROPE_AXES = 3


def padded(rows: int, ids: Tensor, rotary: Tensor, states: Tensor) -> Sequence[Tensor]:
    if extra := rows - len(ids):
        ids, rotary = pad(ids, (0, extra)), pad(rotary, (0, extra))
    if extra := rows - len(states):
        states = pad(states, (0, 0, 0, extra))
    return ids, rotary, states


class PiecewiseInputs:
    """vLLM keeps one set of piecewise graphs a size, so all positions must enter at one address."""

    def __init__(self, hidden: Tensor, rotary_type: torch.dtype) -> None:
        """`hidden` is [the largest graph's rows, hidden size], and becomes ours."""
        self._hidden = hidden
        self._ids = hidden.new_zeros(len(hidden), dtype=torch.int32)
        self._rotary = hidden.new_zeros(_MROPE_AXES, len(hidden), dtype=rotary_type)

    def stage(self, size: int, ids: Tensor, rotary: Tensor, hidden: Tensor) -> Sequence[Tensor]:
        rows, own_rotary = len(ids), self._rotary if rotary.ndim > 1 else self._rotary[0]
        self._ids[:rows].copy_(ids)
        own_rotary[..., :rows].copy_(rotary)
        self._hidden[: len(hidden)].copy_(hidden)
        return self._ids[:size], own_rotary[..., :size], self._hidden[:size]


class WithASharedHead(ObjectProxy):
    """The head is split over data-parallel ranks, which must all bring it equally many rows."""

    def __init__(self, model: DraftModel, rows: int) -> None:
        super().__init__(model)
        self._self_rows = rows

    def logits(self, states: Tensor) -> Tensor:
        whole = pad(states, (0, 0, 0, self._self_rows - len(states)))
        return self.__wrapped__.logits(whole)[: len(states)]
