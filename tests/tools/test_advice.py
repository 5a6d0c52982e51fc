"""`bench` recommends only what its timings support, and loads each configuration once."""

import json
from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from ascend_spec.observe.runs import Completion, EngineFailed
from ascend_spec.tools import engines
from ascend_spec.tools.bench import on_engines
from ascend_spec.tools.bench.advice import Advice, Setting
from ascend_spec.tools.bench.results import Sample


def simulated(rng, gains, noise=0.05, drift=0.1):
    """Five repeats. Prompts differ by repeat, and the machine's speed by K."""
    ours, plain, prompts = {}, {}, rng.lognormal(0, 0.2, 5)
    for k, gain in gains.items():
        key, machine = (Setting(1, k), (1, 0)), rng.lognormal(0, drift)
        ours[key] = list(gain * machine * prompts * rng.lognormal(0, noise, 5))
        plain[key] = list(machine * rng.lognormal(0, noise, 5))
    return Advice(ours, plain)


def choices(gains):
    rng = np.random.default_rng(0)
    found = [simulated(rng, gains).candidates() for _ in range(300)]
    return [each[0].k if len(each) == 1 else None for each in found]


def test_equal_speeds_seldom_give_a_winner():
    assert choices({1: 1.5, 3: 1.5, 5: 1.5}).count(None) >= 0.95 * 300


def test_a_clear_winner_is_found():
    found = choices({1: 1.3, 3: 1.8, 5: 1.3})
    assert set(found) <= {3, None}
    assert found.count(3) >= 0.9 * 300


@pytest.mark.parametrize(
    ("gains", "ending", "can_tell", "k"),
    [
        ({1: 1.2, 3: 2}, '"num_speculative_tokens": 3}', True, 3),
        ({1: 1.2, 3: 2, 5: 2.01}, "No recommendation", False, 3),
        ({1: 0.8, 3: 0.8}, "leave speculation off", False, 1),
        ({3: 1.01}, "No recommendation", True, 3),
    ],
)
def test_what_it_says(gains, ending, can_tell, k):
    advice = simulated(np.random.default_rng(0), gains, noise=0.002)
    assert ending in advice.lines()[-1]
    assert advice.data()["can_tell"] == can_tell
    assert f'"num_speculative_tokens": {k}}}' in advice.data()["recommended_flags"]


def test_adapting_is_recommended_unless_a_fixed_k_clearly_beats_it():
    def recommended(gain):
        fixed = simulated(np.random.default_rng(0), {1: 1.2, 3: 2}, noise=0.002)
        best, key = (Setting(1, 3), (1, 0)), (Setting(1, 3, adaptive=True), (1, 0))
        ours = fixed.ours | {key: [gain * speed for speed in fixed.ours[best]]}
        return Advice(ours, fixed.plain | {key: fixed.plain[best]}).lines()[-1]

    assert recommended(0.99).endswith("""'{"ascend_spec": {"enabled": true}}'""")
    assert '"adaptive": false' in recommended(0.9)


@pytest.fixture
def loads(monkeypatch, tmp_path):
    """Engines that cost nothing. Those named in `loads.broken` cannot load."""
    seen = SimpleNamespace(names=[], running=0, most=0, broken=())

    @contextmanager
    def started(launch):
        seen.names.append(name := f"{launch.drafter}{launch.positions}")
        if name in seen.broken:
            raise EngineFailed("out of memory")
        seen.running += 1
        seen.most = max(seen.most, seen.running)
        yield SimpleNamespace(call=lambda *args: [0])
        seen.running -= 1

    sample = Sample(9.0, [Completion([1], steps=[(5, 1)])], [defaultdict(lambda: 1)])
    prepared = SimpleNamespace(
        prompts=[[1]], max_model_len=99, adapts=False, waits_by_default=False
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(engines, "started", started)
    monkeypatch.setattr(engines, "count_ranks", lambda launch: 1)
    monkeypatch.setattr(engines, "prepare", lambda *args: prepared)
    monkeypatch.setattr(on_engines._Contender, "_decode", lambda *args: sample)
    return seen


@pytest.mark.parametrize(("flags", "most"), [([], 3), (["--one-at-a-time"], 1)])
def test_each_configuration_is_loaded_once(tool, loads, flags, most):
    loads.broken = ["stock3"]
    code, report = tool("bench", "--model", "m", "--json", *flags)
    assert (code, len(loads.names), len(set(loads.names)), loads.most) == (0, 7, 7, most)
    assert [case["ours"]["speed_over_plain"]["median"] for case in report["cases"]] == [1] * 6
    assert [case["stock"].get("failure") for case in report["cases"]].count("out of memory") == 2


@pytest.mark.parametrize("flags", [[], ["--one-at-a-time"]])
def test_a_run_that_stops_keeps_its_figures(tool, loads, tmp_path, flags):
    assert tool("bench", "--model", "m", *flags)[0] == 0
    (plot,) = tmp_path.glob("*.svg")
    whole, loads.broken = plot.read_text(), ["ours5"]
    code, text = tool("bench", "--model", "m", *flags)
    assert code == 2
    assert text.index("7 loads of the model") < text.index("out of memory")
    kept = json.loads((tmp_path / "ascend-spec-bench.partial.json").read_text())
    assert {case["k"] for case in kept["cases"] if "step" in case["ours"]} == {1, 3}
    assert (kept["holds"], "recommended_flags" in kept) == (False, False)
    assert plot.read_text() == whole != plot.with_suffix(".partial.svg").read_text()
