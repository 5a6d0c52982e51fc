"""With the plugin off, the host runs its own drafter."""

import pytest

from tests.harness import workloads
from tests.harness.compare import assert_output_is_the_targets
from tests.harness.engine import Setup


@pytest.mark.emulated
def test_the_stock_drafter_runs_and_issues_far_more_ops(open_bench):
    with open_bench(Setup(plugin=False)) as bench:
        assert bench.engine.call("drafter_class") == "AscendEagleProposer"
        run = bench.engine.generate(workloads.steady(bench.setup), count_ops=True)
    assert_output_is_the_targets(run, bench.reference)
    decode_ops = [len(step["cost"].ops) for step in run.steps if all(step["offered"])]
    assert min(decode_ops) > 80
