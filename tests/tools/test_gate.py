"""The gate's error rates, by seeded simulation of the demo pair at the default size."""

import numpy as np
import pytest

from ascend_spec.tools.accept import gate

PROMPTS, TOKENS, TRIALS = 1024, 128, 1000
CHANCES = np.array([0.48, 0.45, 0.45])  # that a position is accepted, if the one before it was


def simulate(rng, of_prompt, last_position=1.0):
    """[groups, 1 + K] counts. Each answer is easy or hard throughout, and new in every run."""
    odds = CHANCES / (1 - CHANCES) * np.exp(of_prompt + rng.normal(0, 0.3, (len(of_prompt), 1)))
    chances = odds / (1 + odds)
    counts = [(TOKENS / (1 + chances.cumprod(axis=1).sum(axis=1))).astype(int)]
    for chance in (chances * [1, 1, last_position]).T:
        counts.append(rng.binomial(counts[-1], chance.clip(max=1)))
    return np.stack(counts, axis=1).reshape(gate.GROUPS, -1, 4).sum(axis=1)


def baselines(prompts, trials):
    rng = np.random.default_rng(0)
    for _ in range(trials):
        of_prompt = rng.normal(0, 0.3, (prompts, 1))
        yield rng, of_prompt, simulate(rng, of_prompt)


def alarm_rate(last_position, prompts=PROMPTS, at=slice(None)):
    alarms = [
        any(each.has_fallen for each in gate.judge(baseline, simulate(rng, own, last_position))[at])
        for rng, own, baseline in baselines(prompts, TRIALS)
    ]
    return np.mean(alarms)


def test_it_catches_a_fifth_lost_at_the_third_position():
    assert alarm_rate(0.8, at=slice(2, 3)) >= 0.95


def test_false_alarms_are_rare():
    assert alarm_rate(1.0) <= 0.01


def test_a_gain_is_no_alarm():
    assert alarm_rate(1.2, at=slice(2, 3)) == 0


def test_the_default_size_is_enough_and_the_size_that_it_asks_for_is_too():
    assert max(gate.prompts_needed(b, PROMPTS, 0.2) for *_, b in baselines(PROMPTS, 50)) < PROMPTS
    needed = np.median([gate.prompts_needed(b, 64, 0.2) for *_, b in baselines(64, 50)])
    assert alarm_rate(0.8, prompts=64) < 0.5
    assert alarm_rate(0.8, prompts=int(np.ceil(needed / gate.GROUPS)) * gate.GROUPS) >= 0.95


def test_an_identical_run_passes():
    ((*_, baseline),) = baselines(64, 1)
    assert [each.change_at_most for each in gate.judge(baseline, baseline)] == pytest.approx(
        [0] * 3
    )
