"""What block drafts gain from us. contract/rows/runner_v2.py shows that they are exact."""

import pytest

from ascend_spec.core.depths import Depth
from ascend_spec.hosts.common.wrapping import around
from ascend_spec_graph.cost import counting_cost
from tests.contract.rows.blocks import DFLASH, NO_WAIT, Blocks, SparseBlocks
from tests.contract.rows.dense import EAGER
from tests.contract.rows.runner_v2 import DSPARK
from tests.harness import workloads
from tests.harness.compare import assert_exact, assert_output_is_the_targets, drafts_by_request
from tests.harness.defaults import steer, with_defaults
from tests.harness.engine import Request, grouped, run_in_child
from tests.harness.launching import changed, decide, refusal
from tests.harness.workloads import prompt
from tests.hosts.test_lookup import looping

pytestmark = pytest.mark.emulated
slow = pytest.mark.slow


@pytest.fixture
def bench(request, open_bench):
    with open_bench(request.param) as bench:
        yield bench


def on(*setups):
    return pytest.mark.parametrize("bench", setups, indirect=True)


def _count_the_targets_waits(worker):
    def build(stock, *args, **kwargs):
        with counting_cost() as cost:
            metadata = stock(*args, **kwargs)
        worker.target_waits.append(cost.waits)
        return metadata

    if not hasattr(worker, "target_waits"):
        for groups in worker.model_runner.attn_groups:
            around(groups[0].metadata_builders[0], "build", build)
    worker.target_waits = []


def _target_waits(worker):
    return set(worker.target_waits)


def decode_step(bench):
    """Waits in the target's metadata, waits in the drafter, and the drafter's eager launches."""
    bench.engine.call(_count_the_targets_waits)
    run = bench.engine.generate([Request(prompt(5, i), 30) for i in range(2)], count_ops=True)
    costs = [step["cost"] for step in run.steps[1:] if len(step["requests"]) == 2]
    (target,), (own,) = bench.engine.call(_target_waits), {(c.waits, len(c.ops)) for c in costs}
    return target, *own


@pytest.mark.parametrize(
    ("bench", "counts"),
    [
        pytest.param(setup, counts, marks=grouped(setup, *marks).marks, id=str(setup))
        for setup, counts, marks in [
            (DSPARK, (0, 0, 6), ()),
            (Blocks(), (0, 1, 6), ()),
            (Blocks(plugin=False), (1, 1, 6), [slow]),
        ]
    ],
    indirect=["bench"],
)
def test_the_waits_and_launches_of_a_decode_step(bench, counts):
    """The fix `target_lengths` takes the target's wait away."""
    assert decode_step(bench) == counts


def _skip_the_fetch(worker, skips, admits=True):
    """As the runner does for Qwen4 and Kimi-K3. Unless it `admits` that, our fix cannot tell."""
    runner = worker.model_runner
    runner.model_state.can_skip_spec_cpu_length_sync = lambda: skips
    if not admits:

        def unaware(stock, *args, **kwargs):
            _skip_the_fetch(worker, False)
            metadata = stock(*args, **kwargs)
            _skip_the_fetch(worker, True)
            return metadata

        around(runner.attn_groups[0][0].metadata_builders[0], "build", unaware)


@on(grouped(Blocks()))
def test_where_the_runner_skips_its_fetch_the_target_still_waits(bench):
    bench.engine.call(_skip_the_fetch, True)
    bench.engine.call(_count_the_targets_waits)
    run = bench.run_exactly(workloads.steady(bench.setup))
    assert run.accepted_counts[0] > 0
    assert bench.engine.call(_target_waits) == {1}
    bench.engine.call(_skip_the_fetch, False)


@slow
def test_there_the_cpus_lengths_would_give_wrong_text(open_bench):
    with open_bench(Blocks(**EAGER, without_fix="block_window")) as bench:  # so it is not reused
        bench.engine.call(_skip_the_fetch, True, False)
        with pytest.raises(AssertionError, match=r"output token .* is not the reference's"):
            bench.run_exactly(workloads.steady(bench.setup))


@slow
def test_a_causal_window_is_too_wide_without_our_fix(open_bench):
    setup = Blocks(**DFLASH, **EAGER, slides=True, without_fix="block_window")
    with open_bench(setup) as bench, pytest.raises(AssertionError, match="draft logits differ"):
        bench.run_exactly(workloads.steady(setup))


@on(grouped(with_defaults(Blocks(**NO_WAIT))), grouped(with_defaults(Blocks(**DFLASH)), slow))
def test_fewer_drafts_are_verified_and_the_block_stays_whole(bench):
    """The reference drafts whole blocks, and a smaller one would change every logit."""
    depths = steer(bench, seed=1)
    assert Depth(0, 0) in depths
    run = bench.run_exactly([Request(prompt(9), 50), Request(prompt(140), 30, 3), looping(2)])
    drafts = [draft for own in drafts_by_request(run) for draft in own]
    assert len({draft.offered for draft in drafts}) > 2
    assert {len(draft.row.logits) for draft in drafts} == {bench.setup.k}


def test_a_block_draft_is_tested_and_has_both_defaults(tiny_pair):
    setup = with_defaults(Blocks())
    decision = decide(setup.arguments(*tiny_pair(setup)))
    assert (decision.drafter, decision.is_tested, decision.is_exact) == ("host", True, True)
    assert decision.options == {"lookup": True, "adaptive": True}


def test_a_dflash_that_is_given_no_k_gets_its_trained_block(tiny_pair):
    setup = Blocks(**DFLASH)
    arguments = setup.arguments(*tiny_pair(setup))
    del arguments["speculative_config"]["num_speculative_tokens"]
    assert decide(arguments).positions == 7


def test_no_wait_is_refused_where_our_kernel_cannot_follow(tiny_pair):
    own = {"speculative_config": {"kv_cache_dtype": "fp8"}}
    found = run_in_child(refusal, changed(DSPARK.arguments(*tiny_pair(DSPARK)), own))
    assert '"wait_for_lengths": false with kv_cache_dtype' in found


@slow
def test_dspark_on_glm_keeps_the_hosts_bounds_unless_told_otherwise(open_bench):
    """The contract has the rows that tell it, and so need the fix `glm_lengths`."""
    with open_bench(SparseBlocks()) as bench:
        assert "exact only if you set wait_for_lengths" in bench.engine.log
        run = bench.generate(workloads.steady(bench.setup))
    assert_output_is_the_targets(run, bench.reference)
    with pytest.raises(AssertionError, match="draft logits differ"):
        assert_exact(run, bench.reference, bench.setup)
