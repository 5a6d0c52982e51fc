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
            **vars(replace(row, drafts=[int(token) for token in modelled if token >= 0])),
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
    found = [row for row in rows if isinstance(row, LookupRow)]
    chooser, last = Chooser(), None
    for row in rows if found else ():
        before = row.computed + row.scheduled - row.offered
        if not before < row.known <= len(text):
            continue
        if last != (row.step - 1, before):  # it has joined, or has been reset
            chooser = Chooser(is_blind=found[0].is_blind)
        last = (row.step, row.known)
        if not isinstance(row, LookupRow):  # a step with no drafts
            chooser.step(text[: row.known], [])
            continue
        most = max(len(row.looked_up), len(row.proposed))
        wanted = chooser.step(text[: row.known], row.drafts, most)[: len(row.proposed)]
        if row.looked_up != chooser.looked_up:
            yield row, "the lookup's guess", row.looked_up, chooser.looked_up
        elif row.proposed != wanted:
            yield row, "the chosen draft", row.proposed, wanted
