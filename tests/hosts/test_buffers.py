"""No buffer is for show, and the classic faults do not get past the comparison."""

from dataclasses import make_dataclass

import numpy as np
import pytest
import torch

from ascend_spec_graph.audit import AddressAudit, AddressChanged
from tests.contract.rows.dense import AUDITED
from tests.harness import workloads
from tests.harness.compare import assert_exact, assert_output_is_the_targets
from tests.harness.engine import Request, Setup, grouped

pytestmark = pytest.mark.emulated

DecodeMetadata = make_dataclass("DecodeMetadata", ["decode", "lengths"])
REQUESTS = [Request(workloads.prompt(length), 6) for length in (30, 50)]


@pytest.fixture(params=[grouped(Setup())])
def bench(request, open_bench):
    with open_bench(request.param) as bench:
        yield bench


def first_replay(run):
    return next(step for step in run.steps if step["replayed"])


PER_POSITION = {"positions": 1, "slots": -1, "block_tables": 0}


@pytest.mark.parametrize(
    ("name", "position", "value"),
    [
        *[(name, position, value) for name, value in PER_POSITION.items() for position in range(3)],
        ("tokens", 0, 5),
        ("tokens", 1, 5),
        ("plan", None, 0),
        ("next_ids", None, 5),
        ("rejected", None, 3),
        ("input_ids", None, 5),
        ("sample_rows", None, 1),
        ("states", None, 1),
        ("exact_rows", 1, 0),
        ("exact_rows", 2, 0),
    ],
)
def test_poisoning_a_buffer_changes_its_readers_logits(bench, name, position, value):
    """The poison is in the graphs alone, so the first replay is the first step to differ."""
    clean = first_replay(bench.engine.generate(REQUESTS))
    with bench.sabotaged("poison", name, position, value):
        poisoned = first_replay(bench.engine.generate(REQUESTS))
    reader = (position or 0) + (name == "tokens")
    change = np.abs(poisoned["logits"] - clean["logits"]).max(axis=(0, 2))
    assert not change[:reader].any()
    assert change[reader] > 1e-3


@pytest.mark.parametrize(
    "fault",
    [
        ("share", "positions"),
        ("share", "slots"),
        ("rebind", "rejected"),
        ("rebind", "states"),
        ("rebind", "block_tables"),
    ],
    ids="-".join,
)
def test_a_classic_fault_gives_right_text_and_fails_the_comparison(bench, fault):
    requests = [*workloads.steady(bench.setup)[:1], Request(workloads.prompt(115), 30)]
    with bench.sabotaged(*fault):
        run = bench.engine.generate(requests)
    assert_output_is_the_targets(run, bench.reference)
    with pytest.raises(AssertionError, match="draft logits differ"):
        assert_exact(run, bench.reference, bench.setup)
    bench.run_exactly(requests)


def test_idle_steps_between_real_ones_change_nothing(bench):
    bench.run_exactly(workloads.steady(bench.setup), between_steps="idle_step")


def test_an_engine_with_graphs_equals_one_with_none(bench, open_bench):
    requests = workloads.changing_batch(bench.setup)
    graph = bench.engine.generate(requests)
    with open_bench(Setup(mode="NONE")) as other:
        eager = other.engine.generate(requests)
    assert any(step["replayed"] for step in graph.steps)
    assert graph.outputs == eager.outputs
    for one, other in zip(graph.steps, eager.steps, strict=True):
        np.testing.assert_array_equal(one["drafts"], other["drafts"])
        np.testing.assert_allclose(one["logits"], other["logits"], atol=1e-4)


def test_the_device_sees_one_draft_replay_a_step(bench):
    before = bench.engine.call("device_counters")
    run = bench.engine.generate(REQUESTS)
    after = bench.engine.call("device_counters")
    steps = sum(step["replayed"] for step in run.steps)
    target_layers, positions = 3, 3
    assert after["replays"] - before["replays"] == 2 * steps > 0  # the target's, and ours
    assert after["task_updates"] - before["task_updates"] == (target_layers + positions) * steps


@pytest.mark.xdist_group(str(AUDITED))
def test_the_audit_names_a_buffer_rebound_after_capture(open_bench):
    with open_bench(AUDITED) as audited:
        audited.run_exactly(REQUESTS)
        audited.engine.call("sabotage", "rebind", "seq_lens")
        with pytest.raises(RuntimeError, match=r"the graph reads buffers\.seq_lens at 0x"):
            audited.engine.generate(REQUESTS)


def test_the_audit_sees_into_nested_metadata():
    def captured(table):
        return {"position": [None, DecodeMetadata({"block_tables": table}, torch.ones(1))]}

    table = torch.zeros(2, 3, device="npu")
    audit = AddressAudit(captured(table))
    audit.check(captured(table[:]))  # the host's own tensors may come and go
    for other in (table.clone(), table[:1], None):
        with pytest.raises(AddressChanged, match=r"position\[1\]\.decode\.block_tables"):
            audit.check(captured(other))


def test_a_buffer_freed_after_capture_stops_the_step(bench):
    bench.engine.call("sabotage", "rebind_and_free", "sample_rows")
    with pytest.raises(RuntimeError, match="fill_metadata uses device memory that has been freed"):
        bench.engine.generate(REQUESTS)
