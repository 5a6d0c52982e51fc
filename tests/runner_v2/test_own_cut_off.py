"""With the option `sampling_kernel`, the fix `own_cut_off` takes the place of the host's sort."""

import pytest

from tests.contract.rows.lookup import WithLookup
from tests.harness.engine import Request
from tests.harness.workloads import prompt

CUTS = [{"top_k": 5}, {"top_p": 0.6}, {"top_k": 40, "top_p": 0.8}, {}]


def _kernels_that_ran():
    from ascend_spec.ops.counts import forget_launches, last_launches

    ran = set(last_launches())
    forget_launches()
    return ran


@pytest.mark.emulated
@pytest.mark.xdist_group(str(WithLookup()))
def test_the_tokens_agree_with_the_hosts(open_bench):
    hot = [{"temperature": 0.9, "seed": seed, **cut} for seed, cut in enumerate(CUTS)]
    requests = [Request(prompt(6, i), 16, sampling=own) for i, own in enumerate([*hot, {}])]
    outputs = []
    for is_ours in (None, True):
        with open_bench(WithLookup(sampling_kernel=is_ours)) as bench:
            bench.engine.submit(_kernels_that_ran)
            outputs.append(bench.generate(requests).outputs)
            assert ("draw_tokens" in bench.engine.submit(_kernels_that_ran)) == bool(is_ours)
    assert outputs[0] == outputs[1]
