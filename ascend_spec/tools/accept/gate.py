"""The statistics of the acceptance gate.

A request's drafts are correlated, so a draft is no independent trial. The unit is a group of
prompts, the same in both runs. A rate is a ratio of sums, and its error comes from the groups.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import t as student

GROUPS = 32
FEWEST_GROUPS = 8
FALSE_ALARMS = 0.01  # over all positions together
POWER = 0.95
SIZED_POSITIONS = 3  # later ones are tested too, but are too rare to size a run by


def split_into_groups(prompts: int) -> list[list[int]]:
    return [part.tolist() for part in np.array_split(np.arange(prompts), min(GROUPS, prompts))]


@dataclass(frozen=True)
class Change:
    """The intervals of all positions hold together, but for FALSE_ALARMS."""

    baseline: float
    measured: float
    reach: float  # half the width of the interval

    @property
    def change(self) -> float:
        return self.measured - self.baseline

    @property
    def change_at_least(self) -> float:
        return self.change - self.reach

    @property
    def change_at_most(self) -> float:
        return self.change + self.reach

    @property
    def has_fallen(self) -> bool:
        return self.change_at_most < 0

    def data(self) -> dict[str, float]:
        names = ("change", "change_at_least", "change_at_most", "has_fallen")
        return {name: getattr(self, name) for name in ("baseline", "measured", *names)}


def _rates(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [groups, 1 + K] steps and accepted counts: each rate, and each group's pull on it."""
    steps, accepted = counts[:, :1], counts[:, 1:]
    rates = accepted.sum(axis=0) / steps.sum()
    return rates, (accepted - rates * steps) / steps.sum()


def _standard_error(pulls: np.ndarray) -> np.ndarray:
    return pulls.std(axis=0, ddof=1) * math.sqrt(len(pulls))


def _critical(counts: np.ndarray) -> float:
    groups, positions = len(counts), counts.shape[1] - 1
    # Half of the allowance is kept back, for what the t distribution leaves out.
    return float(student.isf(FALSE_ALARMS / 2 / positions, groups - 1))


def judge(baseline: np.ndarray, measured: np.ndarray) -> list[Change]:
    (before, pulls_before), (after, pulls_after) = _rates(baseline), _rates(measured)
    reach = _critical(baseline) * _standard_error(pulls_after - pulls_before)
    return [Change(*map(float, each)) for each in zip(before, after, reach, strict=True)]


def length_change(baseline: np.ndarray, measured: np.ndarray) -> Change:
    """Of the acceptance length, which is a rate too: that of tokens to steps."""
    as_tokens = (np.stack([each[:, 0], each.sum(axis=1)], axis=1) for each in (baseline, measured))
    return judge(*as_tokens)[0]


def prompts_needed(baseline: np.ndarray, prompts: int, loss: float) -> int:
    """To catch that relative loss, even if no answer is the same in the two runs."""
    rates, pulls = (each[..., :SIZED_POSITIONS] for each in _rates(baseline))
    if len(baseline) < FEWEST_GROUPS:
        return FEWEST_GROUPS
    seen = rates > 0  # there is nothing to lose at the others
    error = math.sqrt(2 - loss) * _standard_error(pulls)[seen]  # a lower rate varies less
    reach = _critical(baseline) + student.ppf(POWER, len(baseline) - 1)
    return math.ceil(prompts * ((reach * error / (loss * rates[seen])) ** 2).max(initial=0))
