"""Finds where two runs of the same prompts differ, and tells rounding from a fault."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ascend_spec.observe.lookup_rows import misdrafted
from ascend_spec.observe.runs import Choice, Completion, DraftRow, Trace
from ascend_spec.observe.tolerance import Tolerance

_HOPELESS = 1e30  # JSON has no NaN


@dataclass(frozen=True)
class Side:
    name: str
    completions: list[Completion]
    trace: Trace = field(default_factory=Trace)
    follows_ours: bool = False  # it was fed our tokens, so it stays comparable after a difference


@dataclass(frozen=True)
class Difference:
    step: int
    request: int | None  # None for a padding row
    position: int | None  # None for the target's own token
    rank: int
    field: str
    ours: object
    theirs: object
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
    logit_error: float = 0  # the largest in a draft's logits, as a share of what is allowed
    differences: list[Difference] = field(default_factory=list)  # earliest first

    @property
    def faults(self) -> list[Difference]:
        return [each for each in self.differences if not each.near_tie]


def first_mismatch(ours: list, theirs: list) -> int | None:
    if ours == theirs:
        return None
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(ours), len(theirs)))


class Comparison:
    def __init__(
        self, prompts: list[list[int]], ours: Side, theirs: Side, tolerance: Tolerance
    ) -> None:
        self._prompts, self._ours, self._theirs = prompts, ours, theirs
        self._tolerance = tolerance
        pairs = zip(ours.completions, theirs.completions, strict=True)
        self._splits = [first_mismatch(a.tokens, b.tokens) for a, b in pairs]

    def agreement(self) -> Agreement:
        found = Agreement(equal_outputs=self._splits.count(None))
        found.differences += [*self._outputs(), *self._padding(), *self._lookups()]
        for ours, theirs in self._matching_rows():
            found.compared_drafts += min(len(ours.drafts), len(theirs.drafts))
            found.equal_drafts += sum(
                a == b for a, b in zip(ours.drafts, theirs.drafts, strict=False)
            )
            if theirs.metadata or theirs.logits:  # the stock drafter is not exact
                found.differences += self._in_row(ours, theirs, found)
        found.differences.sort(
            key=lambda d: (d.step, -1 if d.position is None else d.position, d.rank)
        )
        return found

    def _outputs(self) -> Iterator[Difference]:
        for request, split in enumerate(self._splits):
            if split is None:
                continue
            ours, theirs = (side.completions[request].tokens for side in (self._ours, self._theirs))
            later = range(split + 1, len(ours)) if self._theirs.follows_ours else ()
            for at in (split, *(at for at in later if ours[at] != theirs[at])):
                tokens = [each[at] if at < len(each) else "the end" for each in (ours, theirs)]
                yield self._output(request, at, *tokens)

    def _output(self, request: int, at: int, ours: object, theirs: object) -> Difference:
        rows = [row for row in self._ours.trace.rows if row.request == request]
        reached = (row.step for row in rows if row.known > len(self._prompts[request]) + at)
        place = (
            next(reached, rows[-1].step if rows else 0),
            request,
            None,
            0,
            f"output token {at}",
        )
        if "the end" in (ours, theirs):
            return Difference(*place, ours, theirs)
        sides = [side.trace.outputs.get(request, []) for side in (self._ours, self._theirs)]
        return Difference(
            *place, ours, theirs, *self._tie([c for each in sides for c in each[at : at + 1]])
        )

    def _tie(self, choices: list[Choice]) -> tuple[float, bool]:
        clearest = max(choices, key=lambda choice: choice.margin)
        return clearest.margin, clearest.margin <= self._tolerance.margin(clearest.scale)

    def _padding(self) -> Iterator[Difference]:
        for stray in self._ours.trace.stray_slots:
            name = f"slots[{stray.row}]"
            yield Difference(stray.step, None, stray.position, stray.rank, name, stray.slot, -1)

    def _lookups(self) -> Iterator[Difference]:
        """The lookup's reference needs no model, so it is consulted whatever the other side is."""
        by_owner: dict[tuple[int, int], list[DraftRow]] = {}
        for row in self._ours.trace.rows:
            by_owner.setdefault((row.request, row.rank), []).append(row)
        for (request, rank), rows in by_owner.items():
            text = self._prompts[request] + self._ours.completions[request].tokens
            for row, name, ours, wanted in misdrafted(rows, text):
                place = (row.step, request, first_mismatch(ours, wanted), rank)
                yield Difference(*place, name, ours, f"{wanted} in the lookup's reference")

    def _matching_rows(self) -> Iterator[tuple[DraftRow, DraftRow]]:
        """Rows that follow the same tokens, wherever they fell in the two runs."""

        def key(row: DraftRow) -> tuple[int, ...]:
            step = row.step if self._theirs.follows_ours else 0
            return step, row.rank, row.request, row.known, bool(row.drafts)

        theirs = {key(row): row for row in self._theirs.trace.rows}
        for row in self._ours.trace.rows:
            # After the last token, a row only drafts for a step that is thrown away.
            shared = len(self._ours.completions[row.request].tokens) - 1
            if (split := self._splits[row.request]) is not None and not self._theirs.follows_ours:
                shared = split
            if row.known <= len(self._prompts[row.request]) + shared and key(row) in theirs:
                yield row, theirs[key(row)]

    def _in_row(self, ours: DraftRow, theirs: DraftRow, found: Agreement) -> Iterator[Difference]:
        """Up to the first difference that the later positions would inherit."""
        for position in range(len(theirs.logits) or 1):
            place = (ours.step, ours.request, position, ours.rank)
            if misread := next(_misread(ours, theirs, position), None):
                yield Difference(*place, *misread)
                return
            if not theirs.logits:
                return
            # The host's loop shows its drafts alone.
            column, error = self._worst_logit(ours, theirs, position) if ours.logits else (0, 0)
            found.logit_error = max(found.logit_error, error)
            if error > 1:
                own, other = (_printable(row.logits[position][column]) for row in (ours, theirs))
                yield Difference(*place, "a draft logit", own, other)
                return
            if (drafts := (ours.drafts[position], theirs.drafts[position]))[0] != drafts[1]:
                choices = [
                    c for row in (ours, theirs) for c in row.choices[position : position + 1]
                ]
                yield Difference(*place, "the draft", *drafts, *self._tie(choices))
                if not self._theirs.follows_ours:
                    return

    def _worst_logit(self, ours: DraftRow, theirs: DraftRow, position: int) -> tuple[int, float]:
        """Its column, and its error as a share of what is allowed. A NaN is the worst of all."""
        rows, scale = (
            (ours.logits[position], theirs.logits[position]),
            theirs.choices[position].scale,
        )
        errors = np.nan_to_num(
            self._tolerance.errors(*rows, scale), nan=_HOPELESS, posinf=_HOPELESS
        )
        return int(errors.argmax()), float(errors.max())


def _printable(logit: float) -> float | str:
    return float(f"{logit:.6g}") if np.isfinite(logit) else str(logit)


def _misread(
    ours: DraftRow, theirs: DraftRow, position: int
) -> Iterator[tuple[str, object, object]]:
    if (
        ours.metadata
        and theirs.metadata
        and (ours.computed, ours.scheduled) == (theirs.computed, theirs.scheduled)
    ):
        for name, other in theirs.metadata[position].items():
            if (value := ours.metadata[position][name]) != other:
                yield _narrowed(name, value, other)


def _narrowed(name: str, ours: object, theirs: object) -> tuple[str, object, object]:
    """To the first entry that differs."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        at = first_mismatch(ours, theirs) or 0
        return f"{name}[{at}]", ours[at], theirs[at]
    return name, ours, theirs
