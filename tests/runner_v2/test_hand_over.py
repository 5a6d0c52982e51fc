"""A prefill node and a decode node on vllm-ascend 0.35, with our defaults on the second."""

import pytest

from tests.contract.rows.runner_v2 import DECODE_NODES
from tests.harness import hand_over
from tests.harness.defaults import steer, with_defaults
from tests.harness.engine import grouped

pytestmark = pytest.mark.emulated


@pytest.mark.parametrize(
    "setup", [grouped(with_defaults(setup), in_ci=names) for setup, names in DECODE_NODES.items()]
)
def test_drafts_are_exact_after_a_hand_over(open_bench, setup):
    """So the draft's own keys came along, and a hybrid's states."""
    with open_bench(setup) as bench:
        requests = hand_over.handed_over(setup, "async")
        if getattr(setup, "has_states", False):
            hand_over.end_as_the_prefill_node_would(bench, requests)
        steer(bench, only=steer(bench)[-1])
        run = bench.run_exactly(requests)
    assert run.cached_tokens[-1] >= setup.span
    for step, row in hand_over.first_rows(run):
        assert (step["sampled"][row] >= 0).sum() == 1, "a phantom draft was accepted"
