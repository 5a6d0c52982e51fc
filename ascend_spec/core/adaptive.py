"""Chooses each step's depth, for the most tokens a second. It has no clock and no randomness.

docs/internals/adaptive.md has the rule in words.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ascend_spec.core.depths import Depth
from ascend_spec.core.step_costs import StepCosts

_FIRST_DRAFTS = 3
# A timing needs two steps of the same depth before it, and one after. So a turn gives two.
_TURN = 5
_MARGIN = 0.01  # the gain that is worth a change of depth
_HOPE = 1.5  # standard deviations: a depth is probed if it gains with that much luck
_PROBE_SHARE = 0.01  # of the time, that probes may lose in the long run
_MOST_CREDIT = 5.0  # steps that they may lose in a row
_STEPS_KEPT, _DRAFTS_KEPT = 256, 4096  # by the acceptance rates
_PRIOR_DRAFTS = 2


class Acceptance:
    """How often a draft is accepted if those before it were. The lookup's own are counted apart."""

    def __init__(self, depths: Sequence[Depth]) -> None:
        most = max(depth.drafts for depth in depths)
        places = np.arange(most)
        self._kinds = np.array([places + most * (places >= depth.passes) for depth in depths])
        self._is_drafted = np.array([places < depth.drafts for depth in depths])
        self._hits, self._tries = np.zeros((2, 2 * most))

    def note(self, depth: int, offered: np.ndarray, accepted: np.ndarray) -> None:
        """The drafts of each request in a step. Rates that get no news fade to a guess."""
        kinds, places = self._kinds[depth], np.arange(self._kinds.shape[1])[:, None]
        hits, tries = np.zeros((2, len(self._hits)))
        hits[kinds] = (accepted > places).sum(axis=1)
        tries[kinds] = ((accepted >= places) & (offered > places)).sum(axis=1)
        kept = np.exp(-1 / _STEPS_KEPT - tries / _DRAFTS_KEPT)
        self._hits, self._tries = self._hits * kept + hits, self._tries * kept + tries

    def logs(self, other: int) -> tuple[np.ndarray, np.ndarray]:
        """Of a request's tokens a step at each depth, and each one's variance less `other`'s."""
        most, tries = self._kinds.shape[1], self._tries + _PRIOR_DRAFTS
        rates = np.empty(2 * most)
        for kind in range(2 * most):  # an untried position is taken to be like the one before
            guess = 0.5 if kind % most == 0 else rates[kind - 1]
            rates[kind] = (self._hits[kind] + _PRIOR_DRAFTS * guess) / tries[kind]
        rates = rates.clip(1e-3, 1 - 1e-3)
        alive = rates[self._kinds].cumprod(axis=1) * self._is_drafted
        tokens, onwards = 1 + alive.sum(axis=1), alive[:, ::-1].cumsum(axis=1)[:, ::-1]
        slopes = np.zeros((len(tokens), 2 * most))  # of each logarithm, by each rate
        np.put_along_axis(slopes, self._kinds, onwards / rates[self._kinds] / tokens[:, None], 1)
        variances = (rates * (1 - rates) + 1 / tries) / (tries + 1)
        return np.log(tokens), (slopes - slopes[other]) ** 2 @ variances


@dataclass(frozen=True)
class _Step:
    reqs: int  # that decode
    prompt_rows: int
    verifies: int  # the number of a depth
    drafts: int  # likewise
    streak: int  # steps that have drafted at that depth, this one included
    start: float


class Pacer:
    """`begin` and `end` each step, in order. A step may begin before the last one has ended."""

    def __init__(self, reaches: Mapping[Depth, int]) -> None:
        """`reaches` has the depths, in order from 0 drafts, and the largest batch of each."""
        self.depths, self._reaches = list(reaches), np.array(list(reaches.values()))
        self._costs = StepCosts(self.depths, max(reaches.values()))
        self._acceptance = Acceptance(self.depths)
        self._best = max(n for n, own in enumerate(self.depths) if own.drafts <= _FIRST_DRAFTS)
        if not self.depths[self._best].drafts:
            self._best = len(self.depths) - 1
        self._current, self._streak, self._turn_left = self._best, 0, _TURN
        self._credit, self._level = _MOST_CREDIT, -99
        self._running, self._last_end = deque[_Step](), -math.inf
        self.gain = 1.0  # of the best depth over no drafts, at the latest load

    def begin(self, now: float, reqs: int, prompt_rows: int, deepest: bool = False) -> Depth:
        """The depth to draft. `reqs` are those that decode in this step."""
        verifies = self._current
        if deepest:
            self._current, self._turn_left = len(self.depths) - 1, 0
        elif reqs and (
            self._turn_left <= 0 or self._is_far(reqs) or reqs > self._reaches[verifies]
        ):
            self._current, self._turn_left = self._choose(reqs), _TURN
        self._turn_left -= bool(reqs)
        self._streak = self._streak + 1 if self._current == verifies else 1
        self._running.append(_Step(reqs, prompt_rows, verifies, self._current, self._streak, now))
        return self.depths[self._current]

    def end(self, now: float, offered: Sequence[int], accepted: Sequence[int]) -> None:
        """Of the oldest step: how many drafts it verified and accepted, for each request."""
        step = self._running.popleft()
        after = self._running[0] if self._running else step
        seconds, self._last_end = now - max(step.start, self._last_end), now
        if not step.reqs:
            return
        self._acceptance.note(step.verifies, np.asarray(offered), np.asarray(accepted))
        if step.streak > 2 and after.drafts == step.drafts and seconds > 0:
            later_rows = 0 if after is step else after.prompt_rows
            self._costs.note(step.reqs, step.drafts, (step.prompt_rows, later_rows), seconds)

    def _choose(self, reqs: int) -> int:
        self._earn_credit(reqs)
        leads, _ = self._leads(reqs)
        if leads.max() > _MARGIN or reqs > self._reaches[self._best]:
            self._best = int(leads.argmax())
        leads, doubts = self._leads(reqs)
        self.gain = math.exp(-leads[0])
        hopes = leads + _HOPE * doubts
        probe = int(hopes.argmax())
        # A probe that is thought to lose nothing still costs the change there and back.
        price = _TURN * max(1 - math.exp(leads[probe]), 0) + 0.5
        if hopes[probe] <= 2 * _MARGIN or price > self._credit:
            return self._best
        self._credit -= price
        return probe

    def _earn_credit(self, reqs: int) -> None:
        """A load that is far from the last one may be explored at once."""
        self._credit = min(self._credit + _TURN * _PROBE_SHARE, _MOST_CREDIT)
        if self._is_far(reqs):
            self._level, self._credit = self._costs.level(reqs), _MOST_CREDIT

    def _is_far(self, reqs: int) -> bool:
        return abs(self._costs.level(reqs) - self._level) > 2

    def _leads(self, reqs: int) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of each depth's speed over the best one's, and its standard deviation."""
        tokens, variances = self._acceptance.logs(self._best)
        speeds = tokens - self._costs.logs(reqs)
        leads = np.where(reqs <= self._reaches, speeds - speeds[self._best], -np.inf)
        return leads, np.sqrt(variances + self._costs.doubts(reqs, self._best))
