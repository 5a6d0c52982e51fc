"""Finds where two runs of the same prompts differ, and tells a near-tie from a fault."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ascend_spec.observe.runs import Completion, DraftRow, Trace

# The widest gap between two logits that rounding can turn round, for logits below about 64.
NEAR_TIE = {"float32": 1e-3, "float16": 0.06, "bfloat16": 0.5}


@dataclass(frozen=True)
class Side:
    name: str
    completions: list[Completion]
    trace: Trace = field(default_factory=Trace)


@dataclass(frozen=True)
class Difference:
    step: int
    request: int | None  # None for a padding row
    position: int | None  # None for the target's own token
    rank: int
    field: str
    ours: Any
    theirs: Any
    margin: float | None = None  # between the logits, if it is a token that differs
    near_tie: bool = False

    def describe(self, other: str) -> str:
        who = "a padding row" if self.request is None else f"request {self.request}"
        position = "" if self.position is None else f", draft position {self.position}"
        margin = "" if self.margin is None else f" The logit margin is {self.margin:.3g}."
        return (
            f"step {self.step}, {who}{position}, rank {self.rank}: {self.field} is {self.ours}, "
            f"against {self.theirs} ({other}).{margin}"
        )


@dataclass
class Agreement:
    equal_outputs: int = 0
    equal_drafts: int = 0
    compared_drafts: int = 0
    differences: list[Difference] = field(default_factory=list)  # earliest first


def first_mismatch(ours: list[Any], theirs: list[Any]) -> int | None:
    if ours == theirs:
        return None
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(ours), len(theirs)))


class Comparison:
    def __init__(self, prompts: list[list[int]], ours: Side, theirs: Side, dtype: str) -> None:
        self._prompts, self._ours, self._theirs = prompts, ours, theirs
        self._near_tie = NEAR_TIE[dtype]
        pairs = zip(ours.completions, theirs.completions, strict=True)
        self._splits = [first_mismatch(a.tokens, b.tokens) for a, b in pairs]

    def agreement(self) -> Agreement:
        found = Agreement(equal_outputs=self._splits.count(None))
        found.differences += [*self._outputs(), *self._padding()]
        for ours, theirs in self._matching_rows():
            found.compared_drafts += len(ours.drafts)
            found.equal_drafts += sum(
                a == b for a, b in zip(ours.drafts, theirs.drafts, strict=True)
            )
            if theirs.margins and (difference := self._in_row(ours, theirs)):  # stock is not exact
                found.differences.append(difference)
        found.differences.sort(
            key=lambda d: (d.step, -1 if d.position is None else d.position, d.rank)
        )
        return found

    def _outputs(self) -> Iterator[Difference]:
        for request, at in enumerate(self._splits):
            if at is None:
                continue
            sides = [side.completions[request] for side in (self._ours, self._theirs)]
            tokens = [c.tokens[at] if at < len(c.tokens) else "the end" for c in sides]
            margin = max(c.margins[at] if at < len(c.tokens) else math.inf for c in sides)
            rows = [row for row in self._ours.trace.rows if row.request == request]
            reached = (row for row in rows if row.known > len(self._prompts[request]) + at)
            step = next(reached, rows[-1]).step
            place = (step, request, None, 0, f"output token {at}")
            shown = margin if math.isfinite(margin) else None
            yield Difference(*place, tokens[0], tokens[1], shown, margin <= self._near_tie)

    def _padding(self) -> Iterator[Difference]:
        for stray in self._ours.trace.stray_slots:
            name = f"slots[{stray.row}]"
            yield Difference(stray.step, None, stray.position, stray.rank, name, stray.slot, -1)

    def _matching_rows(self) -> Iterator[tuple[DraftRow, DraftRow]]:
        """Rows that follow the same tokens, wherever they fell in the two runs."""

        def key(row: DraftRow) -> tuple[int, ...]:
            return row.rank, row.request, row.known, bool(row.drafts)

        theirs = {key(row): row for row in self._theirs.trace.rows}
        for row in self._ours.trace.rows:
            split = self._splits[row.request]
            # After the last token, a row only drafts for a step that is thrown away.
            shared = len(self._ours.completions[row.request].tokens) - 1 if split is None else split
            if row.known <= len(self._prompts[row.request]) + shared and key(row) in theirs:
                yield row, theirs[key(row)]

    def _in_row(self, ours: DraftRow, theirs: DraftRow) -> Difference | None:
        same_rows = (ours.computed, ours.scheduled) == (theirs.computed, theirs.scheduled)
        for position, read in enumerate(ours.metadata):
            place = (ours.step, ours.request, position, ours.rank)
            for name, value in read.items() if same_rows and theirs.metadata else ():
                if value != (other := theirs.metadata[position][name]):
                    return Difference(*place, *_narrowed(name, value, other))
            if ours.drafts and ours.drafts[position] != theirs.drafts[position]:
                margin = max(ours.margins[position], theirs.margins[position])
                drafts = (ours.drafts[position], theirs.drafts[position])
                return Difference(*place, "the draft", *drafts, margin, margin <= self._near_tie)
        return None


def _narrowed(name: str, ours: Any, theirs: Any) -> tuple[str, Any, Any]:
    """To the first entry that differs."""
    if isinstance(ours, list) and len(ours) == len(theirs):
        at = first_mismatch(ours, theirs) or 0
        return f"{name}[{at}]", ours[at], theirs[at]
    return name, ours, theirs
