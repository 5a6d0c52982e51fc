"""What the drafter asks of the outside. A family supplies the first two, an adapter the rest."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from ascend_spec.core.buffers import PositionViews
from ascend_spec.core.key_lengths import KeyLengths
from ascend_spec.core.step import Shape


class Position(NamedTuple):
    """One forward pass of the draft."""

    number: int
    views: PositionViews  # with the slots and block table of the first KV cache group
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
TokenChoice = Callable[[Tensor, Position], Tensor]

# Launches a graph, and gives its attention tasks this step's lengths.
Replay = Callable[[Sequence[Position]], None]


class Attention(Protocol):
    def prepare(self, position: Position) -> None:
        """Device work that a position's attention needs first. A graph captures it."""

    def metadata(self, position: Position) -> object:
        """What the model's attention layers read. It takes no device work."""

    def capture(self, positions: Sequence[Position], work: Callable[[], None]) -> Replay:
        """The graph is attention's to make, since each runner files its tasks in its own way."""


class Scope(Protocol):
    """The surroundings of one step's forward passes."""

    def agree(self, shape: Shape, as_graph: bool) -> None:
        """The core's choice for this step. Every data-parallel rank gets here, busy or idle."""

    def enter(self, position: Position, metadata: object) -> AbstractContextManager[object]: ...

    def arrange(self, position: Position, *inputs: Tensor) -> Sequence[Tensor]:
        """The ids, rotary positions and states as this rank runs them, padding included."""

    def locate(
        self, position: Position, rows: Tensor, sources: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """`sample_rows` and `sample_sources` for those rows. No sources, if this rank has all."""

    def gather(self, rows: Tensor) -> Tensor:
        """Concatenates `rows` from all ranks that share a prompt's rows."""


class TargetStates(Protocol):
    """The target's hidden states of one step."""

    def own_rows(self) -> Tensor:
        """[rows of position 0 on this rank, width]"""

    def stage(self, staged: Tensor) -> None:
        """Fills the first rows of `staged` with one op. Every request decodes."""


@dataclass(frozen=True)
class Setting:
    """What an adapter lends to one step."""

    scope: Scope
    attention: Attention | None  # a dummy run may do without
    passes: int  # that yield a draft
