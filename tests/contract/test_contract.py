"""Output equals transformers', and drafts equal the dense reference's, across the matrix."""

from itertools import combinations, product

import pytest

from ascend_spec.reference.tiny_models import HEAD, HEADS, WIDTH
from tests.harness import workloads
from tests.harness.engine import TOKEN_BUDGET, Request, Setup, grouped

WINDOWED = Setup(k=2, window=40, wait_for_lengths=True)
ONE_KV_SHARD = [
    Setup(),
    Setup(mode="NONE", asynchronous=False),
    Setup(k=2, mode="PIECEWISE", family="qwen3", window=100),
    Setup(k=1, audit=True),
    WINDOWED,
    Setup(k=15),
    Setup(k=5, method="eagle", mode="FULL_AND_PIECEWISE", asynchronous=False),
    Setup(method="mtp", family="qwen2", kv_heads=1),
    Setup(k=4, mode="FULL_AND_PIECEWISE", dtype="bfloat16"),
    Setup(k=7, dtype="float16", asynchronous=False),
    Setup(tp=2),
]
DCP = {"tp": 2, "dcp": 2, "kv_heads": 1}
EAGER, SYNC, BY_BLOCK = {"mode": "NONE"}, {"asynchronous": False}, {"interleave": 128}
CONTEXT_PARALLEL = [
    Setup(pcp=2),
    Setup(pcp=2, k=5, **BY_BLOCK, **EAGER, **SYNC, window=60),
    Setup(pcp=3, k=1, **BY_BLOCK, **SYNC),
    Setup(**DCP, **SYNC),
]
REST_OF_THE_PAIRS = [
    Setup(pcp=4, k=5, **EAGER),
    Setup(pcp=2, tp=2, **BY_BLOCK, window=60, audit=True),
    Setup(pcp=2, k=1, **EAGER),
    Setup(pcp=3, **EAGER),
    Setup(pcp=3, k=5, **BY_BLOCK, wait_for_lengths=True),
    Setup(pcp=4, **BY_BLOCK, **SYNC),
    Setup(pcp=4, k=1),
    Setup(pcp=2, tp=2, k=1, **EAGER, **SYNC),
    Setup(pcp=2, tp=2, k=5, **SYNC),
    Setup(**DCP, k=5, **BY_BLOCK),
    Setup(**DCP, k=1, **BY_BLOCK, **EAGER),
]


def engine(setup):
    """`make test` gives every workload to the engines that differ the most, and a few to others."""
    in_full = setup in CONTEXT_PARALLEL[:2] or setup in (*ONE_KV_SHARD[:2], WINDOWED)
    marks = [pytest.mark.brief] * (not in_full) + [pytest.mark.slow] * (setup in REST_OF_THE_PAIRS)
    return grouped(setup, *marks)


ENGINES = [engine(setup) for setup in CONTEXT_PARALLEL + ONE_KV_SHARD + REST_OF_THE_PAIRS]


def test_context_parallelism_is_covered_pairwise():
    rows = [
        ((s.pcp, s.tp, s.dcp), s.interleave, s.mode, s.asynchronous, s.k)
        for s in CONTEXT_PARALLEL + REST_OF_THE_PAIRS
    ]
    for one, other in combinations(zip(*rows, strict=True), 2):
        assert set(zip(one, other, strict=True)) == set(product(one, other))


@pytest.fixture(scope="module", params=ENGINES)
def bench(request, open_bench):
    with open_bench(request.param) as bench:
        yield bench


def assert_provoked(workload, run, setup):
    """The workload did meet the trouble that it is named for."""
    steps = run.steps
    if workload is workloads.steady:
        assert set(range(min(setup.k, 3) + 1)) <= set(run.accepted_counts)
    elif workload is workloads.decode_shaped_chunk:
        assert (steps[1]["scheduled"], steps[1]["offered"]) == ([setup.k + 1], [0])
    elif workload is workloads.tails_beside_a_decode:
        shapes = [(step["scheduled"], step["offered"]) for step in steps]
        assert shapes.count(([setup.k + 1] * 2, [setup.k, 0])) == 2
    elif workload is workloads.full_batches:
        assert any(sum(s["scheduled"]) == TOKEN_BUDGET and any(s["offered"]) for s in steps)
    elif workload is workloads.uneven_chunks:
        assert any(step["scheduled"] == [TOKEN_BUDGET - 1, 1] for step in steps)
        assert run.cached_tokens[2] == setup.span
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


@pytest.mark.parametrize("workload", workloads.ALL, ids=lambda workload: workload.__name__)
def test_drafts_are_exact(bench, workload):
    setup = bench.setup
    run = bench.run_exactly(workload(setup))
    assert_provoked(workload, run, setup)
    for step in run.steps:
        if len(step["requests"]) <= 4 and set(step["offered"]) == {setup.k}:
            assert step["replayed"] == setup.replays_drafts
        if any(step["in_prompt"]):
            assert not step["uniform_decode"]
            assert not step["replayed"]
        assert step["agreements"] == [True]  # data-parallel ranks agree once a step


def test_a_replayed_step_costs_the_host_little(bench):
    """The counts of docs/performance.md."""
    setup = bench.setup
    if not setup.replays_drafts:
        pytest.skip("no step replays a draft graph")
    run = bench.engine.generate(workloads.changing_batch(setup), count_ops=True)
    replayed = [step for step in run.steps if step["replayed"]]
    assert len({len(step["requests"]) for step in replayed}) >= 3
    ops = 4 + setup.asynchronous + (setup.method == "eagle3")
    layers = 2 if setup.method == "eagle" else 1
    for step in replayed:
        cost = step["cost"]
        assert len(cost.ops) == ops <= 8, cost.ops
        assert "ascend_spec::accept_tokens" in cost.ops
        assert "ascend_spec::fill_metadata" not in cost.ops  # it is in the graph
        assert cost.allocations == (setup.method == "eagle3")  # the runner joins three states
        assert (cost.uploads, cost.attention_updates) == (1, setup.k * layers)
        assert cost.waits == setup.wait_for_lengths
        assert not step["draft_collectives"]


def test_an_idle_data_parallel_step_agrees_once_and_writes_no_kv(bench):
    if bench.setup.pcp > 1:
        pytest.skip("the host refuses PCP with data parallelism")
    bench.engine.generate(workloads.steady(bench.setup))
    before = bench.engine.call("kv_digest")
    assert bench.engine.call("idle_step") == 1
    assert bench.engine.call("kv_digest") == before


def test_the_drafter_gathers_no_states_but_the_rows_sampled_after_a_prefill(bench):
    setup = bench.setup
    if setup.pcp == 1 or setup.tp > 1:
        pytest.skip("for PCP alone")
    requests = workloads.steady(setup)
    prefill, *decodes = bench.engine.generate(requests).steps
    of_states = [shape for _, shape in prefill["draft_collectives"] if shape[-1] == WIDTH]
    assert of_states == [(len(requests), 2, WIDTH)]
    in_decodes = [collective for step in decodes for collective in step["draft_collectives"]]
    in_decodes += bench.engine.call("collectives_in_draft_graphs")
    assert {shape[1:] for _, shape in in_decodes} == {(HEADS, HEAD + 1)}  # attention's merges


@pytest.mark.emulated
@pytest.mark.parametrize(("name", "position"), [("sample_sources", 0), ("visible_keys", 1)])
def test_poisoning_a_buffer_of_context_parallelism(bench, name, position):
    if bench.setup != Setup(pcp=2):
        pytest.skip("one engine is enough")
    with (
        bench.sabotaged("poison_when_eager", name),
        pytest.raises(AssertionError, match=f"step 0: draft logits differ .* position {position}"),
    ):
        bench.run_exactly([Request(workloads.prompt(length), 2) for length in (7, 10)])
