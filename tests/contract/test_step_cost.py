"""What a replayed step asks of the host, on every row of the contract."""

from tests.contract.test_contract import bench, on_rows  # noqa: F401  (a fixture)
from tests.harness import workloads
from tests.harness.engine import RUNNER_V2, Request

COPY = "aten::copy_"
EAGER_OPS = {
    "the plan's upload": COPY,
    "the sampler's tokens": "ascend_spec::accept_tokens",
    "the runner's copy of the counts": COPY,
    "joining and staging the target's states": "aten::cat.out",
}


@on_rows(lambda setup: setup.is_ours and setup.replays_drafts)
def test_a_replayed_step_costs_the_host_little(bench):  # noqa: F811
    setup, expected = bench.setup, dict(EAGER_OPS)
    if RUNNER_V2 or not setup.asynchronous:
        del expected["the runner's copy of the counts"]
    if RUNNER_V2:  # the graph reads the verdict where the runner has stored it
        del expected["the sampler's tokens"]
    ops = list(expected.values())
    if RUNNER_V2 and setup.pcp > 1 and setup.variant == "mrope":
        ops.insert(1, "triton::_prepare_rope_positions_kernel")
    requests = [Request(workloads.prompt(5), 2 + (setup.k + 1) * count) for count in (1, 2, 3)]
    run = bench.engine.generate(requests, count_ops=True)
    replayed = [step for step in run.steps if step["replayed"]]
    assert len({len(step["requests"]) for step in replayed}) >= 3
    layers = getattr(setup, "updated_layers", 2 if setup.method == "eagle" else 1)
    for step in replayed:
        cost = step["cost"]
        assert cost.ops == ops
        assert cost.allocations == (not RUNNER_V2)  # CANN's launch stub makes it
        assert (cost.uploads, cost.attention_updates) == (1, setup.k * layers)
        assert cost.waits == setup.wait_for_lengths
        assert not step["draft_collectives"]
