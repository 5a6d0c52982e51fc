"""What every row must show: exact text, exact drafts, graph equal to eager, addresses that stay
put, and the counts of a step."""

from itertools import combinations, product

import numpy as np
import pytest

from ascend_spec import families
from ascend_spec.reference.tiny_models import HEAD, HEADS, WIDTH
from tests.contract.rows import ROWS
from tests.contract.rows.dense import CONTEXT_PARALLEL, DEFAULT_MODE, PAIRWISE
from tests.harness import workloads
from tests.harness.compare import TOLERANCE
from tests.harness.engine import RUNNER_V2, TOKEN_BUDGET, Request, Setup, grouped


def on_rows(applies=lambda setup: True):
    rows = [grouped(setup, in_ci=names) for setup, names in ROWS.items() if applies(setup)]
    return pytest.mark.parametrize("setup", rows)


@pytest.fixture
def bench(setup, open_bench):
    """Every test also shows that no address which a graph reads has moved."""
    with open_bench(setup) as bench:
        bench.engine.call("note_addresses")
        yield bench
        if not bench.engine.has_failed:
            bench.engine.call("check_addresses")


def test_context_parallelism_is_covered_pairwise():
    setups = [s for s in [*CONTEXT_PARALLEL, *PAIRWISE] if s.mode != DEFAULT_MODE["mode"]]
    rows = [((s.pcp, s.tp, s.dcp), s.interleave, s.mode, s.asynchronous, s.k) for s in setups]
    for one, other in combinations(zip(*rows, strict=True), 2):
        assert set(zip(one, other, strict=True)) == set(product(one, other))


def test_every_method_has_a_row_in_ci():
    known = set(families.methods()) - (set() if RUNNER_V2 else {"dflash", "dspark"})
    assert {setup.method for setup, names in ROWS.items() if names} == known


def assert_provoked(workload, run, setup):
    """The workload did meet the trouble that it is named for."""
    if workload.__name__ in getattr(setup, "cannot_provoke", ()):
        return
    steps = run.steps
    if workload is workloads.steady:
        counts = set(run.accepted_counts)  # up to K = 3, this asks for every count
        assert 0 in counts
        assert len(counts) > min(setup.k, 3)
    elif workload is workloads.decode_shaped_chunk:
        assert (steps[1]["scheduled"], steps[1]["offered"]) == ([setup.k + 1], [0])
    elif workload is workloads.tails_beside_a_decode:
        shapes = [(step["scheduled"], step["offered"]) for step in steps]
        assert shapes.count(([setup.k + 1] * 2, [setup.k, 0])) == 2
    elif workload is workloads.full_batches:
        assert any(sum(s["scheduled"]) == TOKEN_BUDGET and any(s["offered"]) for s in steps)
    elif workload is workloads.uneven_chunks:
        assert any(sorted(step["scheduled"]) == [1, TOKEN_BUDGET - 1] for step in steps)
        assert run.cached_tokens[2] >= setup.span
    elif workload is workloads.one_token_tails:
        assert steps[1]["scheduled"] == [1, 1]
    elif workload is workloads.changing_batch:
        assert any(len(step["requests"]) > 4 and all(step["offered"]) for step in steps)
    elif workload is workloads.shared_prefix:
        assert max(run.cached_tokens) >= setup.span
    elif workload is workloads.preemption:
        assert any(step["preempted"] for step in steps)
    elif workload is workloads.length_limit:
        ends = {len(r.prompt) + len(out) for r, out in zip(run.requests, run.outputs, strict=True)}
        assert ends == {setup.max_len}
    elif workload is workloads.json_schema and not setup.asynchronous:
        assert any(len(set(step["scheduled"])) > 1 and any(step["offered"]) for step in steps)


@on_rows()
@pytest.mark.parametrize("workload", workloads.ALL, ids=lambda workload: workload.__name__)
def test_drafts_are_exact(bench, workload):
    setup = bench.setup
    if workload is workloads.prompt_logprobs and setup.ascend == "lmhead_tp":
        # By the fix shared_head.
        with pytest.raises(RuntimeError, match=r"prompt_logprobs.* are not supported with lmhead"):
            bench.generate(workload(setup))
        return
    run = bench.run_exactly(workload(setup))
    assert_provoked(workload, run, setup)
    for step in run.steps:
        all_decode = setup.dp == 1 or step["uniform_decode"]
        drafts = setup.is_ours or step["drafts"].size  # the host's loop has no graph for none
        if (
            drafts
            and all_decode
            and len(step["requests"]) <= 4
            and set(step["offered"]) == {setup.k}
        ):
            assert step["replayed"] == setup.replays_drafts
        if RUNNER_V2:  # its graphs take a prompt's last chunk too, and need no further agreement
            continue
        if any(step["in_prompt"]):
            assert not step["uniform_decode"]
            assert not step["replayed"]
        assert len(step["agreements"]) == (not step["replayed"])  # of data-parallel ranks


@on_rows(lambda setup: setup.is_ours and setup.replays_drafts and setup.dtype == "float32")
def test_the_graph_gives_what_eager_steps_do(bench):
    requests = [Request(workloads.prompt(5 + i, i), 8 - i, arrives_at=i) for i in range(3)]
    graph = bench.engine.generate(requests)
    with bench.sabotaged("no_draft_graphs"):
        eager = bench.engine.generate(requests)
    assert any(step["replayed"] for step in graph.steps)
    assert not any(step["replayed"] for step in eager.steps)
    for one, other in zip(graph.steps, eager.steps, strict=True):
        np.testing.assert_array_equal(one["drafts"], other["drafts"])
        if one["drafts"].size:  # runner V2 drafts nothing in a step that is every request's last
            np.testing.assert_allclose(one["logits"], other["logits"], atol=TOLERANCE["float32"])


@on_rows(lambda setup: setup.pcp == setup.pp == 1)  # the host refuses PCP with data parallelism
def test_an_idle_data_parallel_step_agrees_as_a_busy_one_and_writes_no_kv(bench):
    bench.engine.generate([Request(workloads.prompt(length), 6) for length in (9, 40, 60)])
    before = bench.engine.call("kv_digest")
    assert bench.engine.call("idle_step") == (not bench.setup.replays_drafts and not RUNNER_V2)
    assert bench.engine.call("kv_digest") == before


@on_rows(lambda setup: setup.pcp > 1 and setup.tp == 1 and setup.method == "eagle3")
def test_the_drafter_gathers_no_states_but_the_rows_sampled_after_a_prefill(bench):
    requests = [Request(workloads.prompt(length), 6) for length in (9, 40, 60)]
    prefill, *decodes = bench.engine.generate(requests).steps
    of_states = [shape for _, shape in prefill["draft_collectives"] if shape[-1] == WIDTH]
    assert (len(requests), 2, WIDTH) in of_states
    if RUNNER_V2:  # the others are of the host's sharded embedding
        return
    assert len(of_states) == 1
    in_decodes = [collective for step in decodes for collective in step["draft_collectives"]]
    in_decodes += bench.engine.call("collectives_in_draft_graphs")
    assert {shape[1:] for _, shape in in_decodes} == {(HEADS, HEAD + 1)}  # attention's merges


@pytest.mark.emulated
@on_rows(lambda setup: setup == Setup(pcp=2))
@pytest.mark.parametrize(("name", "position"), [("sample_sources", 0), ("visible_keys", 1)])
def test_poisoning_a_buffer_of_context_parallelism(bench, name, position):
    with (
        bench.sabotaged("poison_when_eager", name),
        pytest.raises(AssertionError, match=f"step 0: draft logits differ .* position {position}"),
    ):
        bench.run_exactly([Request(workloads.prompt(length), 2) for length in (7, 10)])
