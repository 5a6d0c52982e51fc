"""The rule that chooses each step's depth, on made-up engines, and the plan of its graphs."""

import random
from itertools import pairwise

import numpy as np
import pytest

from ascend_spec.core.adaptive import Pacer
from ascend_spec.core.depths import Depth, plan_graphs
from tests.core.simulation import Engine, Traffic, card, cpu

STRONG, WEAK, NEVER = (0.68, 0.66, 0.69), (0.33, 0.27, 0.33), (0,)
on_both_machines = pytest.mark.parametrize("cost", [card, cpu])
with_both_drafts = pytest.mark.parametrize("rates", [STRONG, WEAK], ids=["strong", "weak"])


def steps_to_settle(speeds):
    """Until a step, and the mean of the 50 from there, are within 3% of the best fixed K."""
    return next(at for at, own in enumerate(speeds) if min(own, speeds[at:][:50].mean()) >= 0.97)


@on_both_machines
@with_both_drafts
@pytest.mark.parametrize("reqs", [1, 16, 64, 256])
def test_it_comes_close_to_the_best_fixed_k_and_does_not_flap(cost, rates, reqs):
    engine = Engine(cost, seed=reqs)
    assert engine.run(Traffic(reqs, rates), 1000).mean() >= 0.97
    assert sum(one != other for one, other in pairwise(engine.chosen[-500:])) <= 25


@on_both_machines
@with_both_drafts
@pytest.mark.parametrize(("before", "after"), [(2, 20), (20, 2), (25, 250), (250, 25)])
def test_it_settles_soon_after_the_load_changes_tenfold(cost, rates, before, after):
    engine = Engine(cost, seed=1)
    engine.run(Traffic(before, rates), 300)
    assert steps_to_settle(engine.run(Traffic(after, rates), 200)) <= 50


@on_both_machines
def test_it_stops_drafting_what_is_never_right_and_finds_out_when_that_changes(cost):
    engine = Engine(cost)
    assert engine.run(Traffic(8, NEVER), 1000).mean() >= 0.97
    assert 0 < np.mean([depth.drafts for depth in engine.chosen[-500:]]) < 0.25
    assert engine.run(Traffic(8, STRONG), 800)[-300:].mean() >= 0.97


def test_it_follows_the_contexts():
    engine, short = Engine(card), Traffic(128, STRONG, context=100)
    engine.run(short, 400)
    before = engine.pacer.depths[engine.pacer._best]
    assert engine.run(Traffic(128, STRONG, context=30_000), 600)[-300:].mean() >= 0.97
    assert engine.pacer.depths[engine.pacer._best].drafts > before.drafts


def test_prompts_in_most_steps_do_not_mislead_it():
    assert Engine(card).run(Traffic(256, STRONG, prompts=0.8), 1000).mean() >= 0.97


@pytest.mark.parametrize(("looked_up", "wanted"), [(0.95, True), (0.0, False)])
def test_the_lookup_fills_the_width_only_if_that_pays(looked_up, wanted):
    engine = Engine(card, lookup_fills=True)
    engine.run(Traffic(1, STRONG, looked_up), 1500)
    assert (engine.chosen[-500:].count(Depth(7, 3)) > 250) == wanted


@on_both_machines
def test_the_estimated_gain_is_near_the_true_one(cost):
    engine, traffic = Engine(cost), Traffic(16, STRONG)
    engine.run(traffic, 600)
    true = traffic.best_speed(cost, 7) / traffic.speed(cost, Depth.of(0))
    assert engine.pacer.gain == pytest.approx(true, rel=0.15)


def test_it_never_chooses_a_depth_that_has_no_graph_for_the_batch():
    reaches = {Depth.of(0): 64, Depth(5, 3): 4, Depth.of(5): 64}
    pacer, rng = Pacer(reaches), random.Random(0)
    for step in range(500):
        reqs = rng.choice([1, 3, 4, 5, 64])
        depth = pacer.begin(step, reqs, 0)
        assert reqs <= reaches[depth]
        pacer.end(step + 1, [depth.drafts] * reqs, [depth.drafts] * reqs)


def test_the_graphs_of_a_fixed_k_stay_and_at_most_as_many_are_added():
    rng = random.Random(0)
    for _ in range(200):
        most, batches = rng.randint(1, 15), sorted(rng.sample(range(1, 300), rng.randint(1, 60)))
        plan = plan_graphs(most, batches, rng.random() < 0.5)
        assert plan[Depth.of(most)] == batches
        assert sum(map(len, plan.values())) <= 2 * len(batches)
        assert Depth.of(0) in plan
        assert all(max(own) == batches[-1] for d, own in plan.items() if d.passes == d.drafts)
