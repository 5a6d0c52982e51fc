"""A traced step of a drafter with the option `lookup`, and what the reference makes of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ascend_spec.observe.runs import DraftRow
from ascend_spec.reference.lookup import Chooser


@dataclass(frozen=True)
class LookupRow(DraftRow):
    """Its `drafts` are the model's, whichever source was chosen."""

    looked_up: list[int] = field(default_factory=list)  # empty if there was no match
    proposed: list[int] = field(default_factory=list)  # what the target was given
    is_blind: bool = False  # whether the source was to be chosen without a look at the drafts

    @classmethod
    def of(
        cls, row: DraftRow, modelled: Sequence[int], looked_up: Sequence[int], is_blind: object
    ) -> "LookupRow":
        """`row` has the drafts that the runner got. A guess of -1 stands for no match."""
        return cls(
            **vars(replace(row, drafts=list(map(int, modelled[: len(row.drafts)])))),
            looked_up=[int(token) for token in looked_up if token >= 0],
            proposed=row.drafts,
            is_blind=bool(is_blind),
        )


def proposed(row: DraftRow) -> list[int]:
    return row.proposed if isinstance(row, LookupRow) else row.drafts


def misdrafted(
    rows: Sequence[DraftRow], text: list[int]
) -> Iterator[tuple[DraftRow, str, list[int], list[int]]]:
    """The rows of one request on one rank that differ from the reference: in what, and how."""
    chooser, last = Chooser(), None
    for row in rows:
        if not isinstance(row, LookupRow) or row.known > len(text):
            continue
        if last != (row.step - 1, row.computed + row.scheduled - row.offered):
            chooser = Chooser(is_blind=row.is_blind)  # it has joined, or has been reset
        last = (row.step, row.known)
        wanted = chooser.step(text[: row.known], row.drafts, len(row.looked_up))
        if row.looked_up != chooser.looked_up:
            yield row, "the lookup's guess", row.looked_up, chooser.looked_up
        elif row.proposed != wanted:
            yield row, "the chosen draft", row.proposed, wanted
