"""What timings support. The unit is a repeat, in which all contenders ran the same prompts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import geometric_mean, mean, median, stdev
from typing import TypeVar

from scipy.stats import t as student

from ascend_spec.tools.output import table

WRONG_ADVICE = 0.05  # how often one of several equal contenders may be called the fastest
LEAST_GAIN = 1.02  # repeats do not show how much two loads of one engine differ

Name = TypeVar("Name")


@dataclass(frozen=True)
class Gain:
    ratio: float
    least: float
    most: float

    @classmethod
    def of(cls, own: Sequence[float], other: Sequence[float], contenders: int = 2) -> "Gain":
        """A paired t interval, wide enough for a winner that was picked from so many."""
        logs = [math.log(a / b) for a, b in zip(own, other, strict=True)]
        if len(logs) == 1:
            return cls(math.exp(logs[0]), 0, math.inf)
        critical = student.isf(WRONG_ADVICE / contenders, len(logs) - 1)
        reach = critical * stdev(logs) / math.sqrt(len(logs))
        return cls(*(math.exp(mean(logs) + each) for each in (0, -reach, reach)))

    @property
    def verdict(self) -> str:
        if self.least > LEAST_GAIN:
            return "faster"
        return "slower" if self.most < 1 / LEAST_GAIN else "cannot tell"

    def __str__(self) -> str:
        interval = f"{self.least:.2f} to {self.most:.2f}" if self.least else "from one repeat"
        return f"{self.ratio:.2f} times ({interval})"


def may_be_fastest(speeds: Mapping[Name, Sequence[float]]) -> list[Name]:
    """The one that was fastest, and those that it did not clearly beat, in the order given."""
    best = max(speeds.values(), key=geometric_mean)
    count = max(len(speeds), 2)
    return [name for name, own in speeds.items() if Gain.of(best, own, count).verdict != "faster"]


def over_sizes(speeds: Iterable[Sequence[float]]) -> list[float]:
    """One figure for each repeat, in which every batch size and context weighs the same."""
    return [geometric_mean(repeat) for repeat in zip(*speeds, strict=True)]


def lengths_by_k(steps: int, accepted: Sequence[int]) -> list[float]:
    """The acceptance length at K = 1, 2 and so on, as if each step had stopped there."""
    return [1 + count / steps for count in accumulate(accepted)] if steps else []


def spread(values: Sequence[float]) -> dict[str, float] | None:
    return {"median": median(values), "least": min(values), "most": max(values)} if values else None


def ratio_spread(own: Sequence[float], other: Sequence[float]) -> dict[str, float] | None:
    """Repeat by repeat, since each has prompts of its own."""
    return spread([a / b for a, b in zip(own, other, strict=False)])


def shown(figures: dict[str, float] | None, digits: int) -> str:
    return "{0:.{3}f} ({1:.{3}f}-{2:.{3}f})".format(*figures.values(), digits) if figures else ""


def choice(names: Sequence[object]) -> str:
    if len(names) == 1:
        return f"{names[0]} is the fastest"
    return f"it cannot tell {', '.join(map(str, names[:-1]))} and {names[-1]} apart"


def size_name(batch: int, context: int) -> str:
    return f"B={batch}" + f" context={context}" * bool(context)


def lengths_table(by_run: Mapping[str, Sequence[float]]) -> str:
    """A run's last figure is measured, and those of each smaller K are estimated from it."""
    rows = [
        [name, *(f"~{length:.2f}" for length in lengths[:-1]), f"{lengths[-1]:.2f}"]
        for name, lengths in by_run.items()
        if lengths
    ]
    width = max(map(len, rows), default=0)
    headers = ["acceptance length", *(f"K={k}" for k in range(1, width))]
    return table(headers, [row + [""] * (width - len(row)) for row in rows]) if rows else ""
