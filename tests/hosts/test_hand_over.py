"""A prefill node and a decode node, with vllm-ascend's recompute scheduler on the second."""

import pytest

from tests.contract.rows.latent import DCP, NO_EXPERTS
from tests.harness import hand_over, lossless, workloads
from tests.harness.engine import Request, Setup, grouped
from tests.harness.hand_over import assert_no_phantom_drafts, first_rows, handed_over

pytestmark = pytest.mark.emulated

DECODE_NODES = [
    grouped(Setup(role="consumer")),
    grouped(
        Setup(role="consumer", pcp=2, interleave=128, asynchronous=False),
        in_ci="replays_the_graph[-async whole_blocks tails_beside grammars[-grammars",
    ),
    grouped(Setup(**NO_EXPERTS, **DCP, role="consumer", interleave=128), in_ci=""),
]


@pytest.fixture(params=DECODE_NODES)
def bench(request, open_bench):
    with open_bench(request.param) as bench:
        yield bench


@pytest.mark.parametrize("load", ["async", "sync"])
def test_a_handed_over_request_gives_one_token_and_replays_the_graph(bench, load):
    """Its drafts are exact, so the draft layer's KV came along."""
    run = assert_no_phantom_drafts(bench, handed_over(bench.setup, load))
    ordinary = next(step for step in run.steps if (step["offered_ids"] >= 0).all())
    for step, row in first_rows(run):
        assert step["scheduled"][row] == bench.setup.k + 1
        assert step["replayed"]
        assert step["blocking_uploads"] <= ordinary["blocking_uploads"]
    assert any(len(step["requests"]) > 1 for step, _ in first_rows(run))


def test_a_load_of_whole_blocks_leaves_an_ordinary_chunk(bench):
    tails = (1, 2, bench.setup.k + 1, 44)
    prompts = [workloads.prompt(bench.setup.span + tail) for tail in tails]
    requests = [Request(own, 6, i, load="sync_blocks") for i, own in enumerate(prompts)]
    run = assert_no_phantom_drafts(bench, requests)
    rows = [step["scheduled"][row] for step, row in first_rows(run)]
    assert rows == [bench.setup.k + 1, *tails[1:]]


def test_a_local_prefix_hit(bench):
    hand_over.local_prefix_hit(bench)


def test_a_request_with_no_room_for_padding(bench):
    requests = [Request(workloads.prompt(bench.setup.max_len - 2), 9, load="async")]
    assert len(bench.run_exactly(requests).outputs[0]) == 2


def test_a_sampled_request_gives_one_token(bench):
    sampling = {"temperature": 1.0, "seed": 0}
    run = bench.run_exactly([Request(workloads.prompt(9), 6, sampling=sampling, load="async")])
    assert (run.steps[0]["sampled"] >= 0).sum() == 1


def test_without_the_hosts_sentinels_stale_slots_are_accepted(bench):
    with pytest.raises(AssertionError, match="a phantom draft was accepted"):
        assert_no_phantom_drafts(bench, handed_over(bench.setup, "async")[:1], False)


@pytest.mark.parametrize(
    "workload",
    [
        workloads.short_prompts,
        workloads.block_edges,
        workloads.chunk_to_a_block_edge,
        workloads.tails_beside_a_decode,
    ],
)
def test_prompts_computed_on_the_decode_node(bench, workload):
    requests = workload(bench.setup)
    if workload is workloads.block_edges:  # short of blocks, a decode node hands requests back
        requests = requests[-3:]
    bench.run_exactly(requests)


@pytest.mark.parametrize("case", lossless.GRAMMAR_CASES)
def test_grammars(bench, plain, case):
    if bench.setup.family != "llama":
        pytest.skip("the engine without speculation has the Llama target")
    case(bench, plain(bench.setup))
