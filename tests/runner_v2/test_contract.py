"""The contract of contract/test_contract.py, on vllm-ascend 0.35."""

import numpy as np
import pytest

from tests.contract.rows.lookup import WithLookup
from tests.contract.test_contract import assert_provoked, bench  # noqa: F401  (a fixture)
from tests.harness import workloads
from tests.harness.compare import TOLERANCE
from tests.harness.engine import Request, grouped
from tests.runner_v2.rows import ROWS

# ruff: noqa: F811


def on_rows(applies=lambda setup: True):
    rows = [grouped(setup, in_ci=names) for setup, names in ROWS.items() if applies(setup)]
    return pytest.mark.parametrize("setup", rows)


def graphs(setup):
    """Position 0 is one, and the later positions another."""
    return min(setup.k, 2) if setup.replays_drafts else 0


@on_rows()
@pytest.mark.parametrize("workload", workloads.ALL, ids=lambda workload: workload.__name__)
def test_drafts_are_exact(bench, workload):
    setup = bench.setup
    run = bench.run_exactly(workload(setup))
    assert_provoked(workload, run, setup)
    for step in run.steps:
        is_captured = setup.dp == 1 and len(step["requests"]) <= 4
        if is_captured and set(step["offered"]) == {setup.k} and step["drafts"].size:
            assert step["replays"] == graphs(setup)


@on_rows(lambda setup: setup.replays_drafts and setup.dtype == "float32")
def test_the_graph_gives_what_eager_steps_do(bench):
    requests = [Request(workloads.prompt(5 + i, i), 8 - i, arrives_at=i) for i in range(3)]
    graph = bench.engine.generate(requests)
    with bench.sabotaged("no_draft_graphs"):
        eager = bench.engine.generate(requests)
    assert any(step["replays"] for step in graph.steps)
    assert not any(step["replays"] for step in eager.steps)
    for one, other in zip(graph.steps, eager.steps, strict=True):
        np.testing.assert_array_equal(one["drafts"], other["drafts"])
        if one["drafts"].size:
            np.testing.assert_allclose(one["logits"], other["logits"], atol=TOLERANCE["float32"])


def decode_costs(bench):
    setup = bench.setup
    requests = [Request(workloads.prompt(5), 2 + (setup.k + 1) * count) for count in (2, 3, 4)]
    steps = bench.engine.generate(requests, count_ops=True).steps
    steady = [step for step in steps[2:] if step["drafts"].size]
    assert len({len(step["requests"]) for step in steady}) >= 2
    return [step["cost"] for step in steady]


@pytest.mark.short
@pytest.mark.xdist_group(str(WithLookup(pcp=2)))
def test_two_ranks_draft_exactly_with_few_launches(open_bench):
    with open_bench(WithLookup(pcp=2)) as bench:
        run = bench.run_exactly([Request(workloads.prompt(n), 12) for n in (9, 40)], count_ops=True)
    assert {0, 1} <= set(run.accepted_counts)
    decodes = [step for step in run.steps[2:] if step["drafts"].size]
    assert {(step["replays"], len(step["cost"].ops)) for step in decodes} == {(2, 8)}


@on_rows(lambda setup: setup.replays_drafts and setup.dp == 1)
def test_a_decode_step_takes_few_launches(bench):
    for cost in decode_costs(bench):
        assert len(cost.ops) <= (6 if bench.setup.pcp == 1 else 8), cost.ops
        assert (cost.uploads, cost.waits) == (1, bench.setup.wait_for_lengths)
