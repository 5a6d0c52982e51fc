"""How a draft token is chosen."""

from dataclasses import dataclass

from torch import Tensor

from ascend_spec.core.seams import Position


@dataclass(frozen=True)
class Likeliest:
    offsets: Tensor | None = None  # target id minus draft id, if the vocabularies differ

    def __call__(self, logits: Tensor, position: Position) -> Tensor:
        ids = logits.argmax(dim=-1)
        return ids if self.offsets is None else ids + self.offsets.index_select(0, ids)
