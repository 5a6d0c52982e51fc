"""What the drafter asks of the outside. A family supplies the first two, and a host the rest."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ascend_spec.core.buffers import PositionViews
from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.step import Shape


class Position(NamedTuple):
    """One forward pass of the draft."""

    number: int
    views: PositionViews
    lengths: KeyLengths


class DraftModel(Protocol):
    def first_states(self, target_states: Tensor) -> Tensor:
        """Joins what the target hands over into the states of position 0."""

    def rotary_positions(self, position: Position) -> Tensor:
        """What the rotary embedding turns each row by. Slots and lengths go by the token index."""

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """The states for the head, and those that are fed back to the next position."""

    def logits(self, states: Tensor) -> Tensor:
        """Over the draft's own vocabulary."""


# From a position's logits, [reqs, draft vocabulary], to tokens of the target's, [reqs].
TokenChoice = Callable[[Tensor], Tensor]

# Reissues a graph's attention tasks on the given stream, with this step's lengths.
TaskUpdate = Callable[[Sequence[Position], torch.Stream], None]


class Attention(Protocol):
    def prepare(self, position: Position) -> None:
        """Device work that a position's attention needs first. A graph captures it."""

    def metadata(self, position: Position) -> object:
        """What the model's attention layers read. It takes no device work."""

    def recording(self, positions: Sequence[Position]) -> AbstractContextManager[TaskUpdate]:
        """Surrounds a capture, and gives what must follow each of its replays."""


class Scope(Protocol):
    """The surroundings of one step's forward passes."""

    def agree(self, shape: Shape) -> None:
        """Every data-parallel rank makes this call once a step, busy or idle."""

    def enter(self, position: Position, metadata: object) -> AbstractContextManager[object]: ...

    def pad(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The inputs as the host runs them: maybe longer, and at other addresses."""

    def gather(self, rows: Tensor) -> Tensor:
        """Concatenates `rows` from all ranks that share a prompt's rows."""


class TargetStates(Protocol):
    """The target's hidden states of one step."""

    def own_rows(self) -> Tensor:
        """[rows of position 0 on this rank, width]"""

    def stage(self, staged: Tensor) -> None:
        """Fills [reqs, verify width, width] with one op. Every request decodes."""


@dataclass(frozen=True)
class Host:
    """What the host lends to one step."""

    scope: Scope
    attention: Attention | None  # a dummy run may do without
