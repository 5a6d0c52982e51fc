"""What a step costs on this machine, by load and depth. It is learnt from steps that serve.

A Kalman filter holds the logarithm of each cost. So its errors are shares, one timing informs the
similar steps too, and it knows which differences it is unsure of.
"""

import math
from collections.abc import Sequence

import numpy as np

from ascend_spec.core.depths import Depth

_LEVELS_AN_OCTAVE = 2
_FREE_ROWS = 128  # a first guess: so many rows double a step's cost
_PASS_SHARE = 0.03  # likewise, of one pass of the draft
_MEMORY = 20_000  # timings after which the shape of the costs counts as unknown again
_DRIFT = 0.02  # by which all costs may move together between two timings
_SURPRISE = 3  # standard deviations
_LEAST_NOISE = 0.02


def _smooth(places: np.ndarray, spread: float, reach: float) -> np.ndarray:
    """The covariance of a curve over `places`."""
    return spread**2 * np.exp(-0.5 * ((places[:, None] - places) / reach) ** 2)


class StepCosts:
    """The state has a cell for each level of load and each depth, and then two prices.

    Those are of a prompt's row in the step itself, and in the one that is issued while it runs.
    """

    def __init__(self, depths: Sequence[Depth], most_reqs: int) -> None:
        self._depths, levels = len(depths), self.level(most_reqs) + 1
        reqs = np.repeat(2 ** (np.arange(levels) / _LEVELS_AN_OCTAVE), len(depths))
        drafts, passes = np.tile(np.array(depths).T, levels)
        rows = reqs * (drafts + 1)
        guess = np.log1p(rows / _FREE_ROWS + _PASS_SHARE * passes)
        self._logs = np.append(guess, [-math.log(2 * _FREE_ROWS)] * 2)

        self._shape = np.eye(len(self._logs))
        self._shape[:-2, :-2] = (
            _smooth(np.log(rows + 8), 0.6, 1.5)
            + _smooth(np.log(reqs), 0.3, 1)
            + _smooth(passes, 0.1, 3)
            + _smooth(np.log(reqs), 0.03, 1) * (drafts[:, None] == drafts)
            # A step with no drafts takes another sampler.
            + _smooth(np.log(reqs), 0.15, 2) * ((drafts[:, None] > 0) == (drafts > 0))
            + 0.015**2 * np.eye(len(rows))
        )
        self._doubt = self._shape.copy()  # the covariance
        self._noise, self._timings, self._surprises = 0.1**2, 0, 0

    @staticmethod
    def level(reqs: int) -> int:
        return round(_LEVELS_AN_OCTAVE * math.log2(reqs))

    def _cells(self, reqs: int) -> slice:
        first = self.level(reqs) * self._depths
        return slice(first, first + self._depths)

    def logs(self, reqs: int) -> np.ndarray:
        """Of a step's seconds at each depth, without any prompt."""
        return self._logs[self._cells(reqs)]

    def doubts(self, reqs: int, other: int) -> np.ndarray:
        """The variance of each of those, less that of the depth numbered `other`."""
        own = self._doubt[self._cells(reqs), self._cells(reqs)]
        return np.maximum(own.diagonal() + own[other, other] - 2 * own[other], 0)

    def note(self, reqs: int, depth: int, prompt_rows: tuple[int, int], seconds: float) -> None:
        terms = [self._cells(reqs).start + depth, -2, -1]
        parts = np.exp(self._logs[terms]) * (1, *prompt_rows)
        error, shares = math.log(seconds / parts.sum()), parts / parts.sum()
        self._timings += 1
        if self._timings == 1:  # it gives the unit
            self._logs += error
            self._doubt += 1
            return
        self._doubt += _DRIFT**2 + (self._shape - self._doubt) / _MEMORY
        if self._is_a_stall(error, shares @ self._doubt[np.ix_(terms, terms)] @ shares):
            return
        reach = self._doubt[:, terms] @ shares
        own = shares @ reach[terms]
        self._logs += reach * error / (own + self._noise)
        self._doubt -= np.outer(reach, reach / (own + self._noise))
        seen = (error**2 * self._noise / (own + self._noise)) + _LEAST_NOISE**2
        self._noise += (seen - self._noise) / min(self._timings + 2, 32)

    def _is_a_stall(self, error: float, doubt: float) -> bool:
        """A surprise that lasts is none: the machine or the contexts have changed."""
        if error**2 < _SURPRISE**2 * (doubt + self._noise):
            self._surprises = 0
            return False
        self._surprises += 1
        if self._surprises < 3:
            return True
        self._surprises = 0
        self._doubt += error**2 + min(error**2, 1) * self._shape
        return False
