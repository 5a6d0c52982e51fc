"""The host fails without each of our fixes. When one of these stops failing, drop that fix.

test_exactness.py runs the same workloads with the fixes in place.
"""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.harness import workloads
from tests.harness.compare import assert_output_is_the_targets
from tests.harness.engine import Setup

pytestmark = pytest.mark.emulated  # on an NPU, a bad index can take the card down

FOLDER = Path(__file__).parents[2] / "ascend_spec/hosts/v1/fixes"
FIXES = sorted(path.stem for path in FOLDER.glob("*.py") if path.stem not in ("__init__", "seams"))
PCP = Setup(pcp=2, mode="NONE", asynchronous=False)
WRONG_TEXT = "output token .* is not the reference's"

FAULTS = {
    "draft_slots": (replace(PCP, asynchronous=True), workloads.steady, WRONG_TEXT),
    "verify_mask": (replace(PCP, interleave=128), workloads.steady, WRONG_TEXT),
    "ragged_decode": (PCP, workloads.json_schema, "a query length exceeds S|is invalid for input"),
    "empty_shard": (PCP, workloads.uneven_chunks, WRONG_TEXT),
    "prompt_as_decode": (
        Setup(tp=2, dcp=2, kv_heads=1),
        workloads.decode_shaped_chunk,
        "no attribute 'num_computed_tokens_of_pcp_dcp'",
    ),
    "gather_buffers": (replace(PCP, k=5), workloads.full_batches, "could not be broadcast"),
    "padding_positions": (PCP, workloads.padded_past_the_limit, "index_select|rotary table"),
    "prompt_logprobs": (PCP, workloads.prompt_logprobs, "prompt logprobs differ"),
}


@pytest.mark.parametrize("fix", FIXES)
def test_the_host_fails_without(fix, open_bench):
    setup, workload, symptom = FAULTS[fix]
    with (
        open_bench(replace(setup, without_fix=fix)) as bench,
        pytest.raises((AssertionError, RuntimeError), match=symptom),
    ):
        bench.run_exactly(workload(setup))


def test_the_stock_stack_repeats_its_first_draft_and_garbles_output(open_bench):
    with open_bench(replace(PCP, asynchronous=True, plugin=False)) as bench:
        run = bench.engine.generate(workloads.steady(bench.setup))
    after_prefill = run.steps[0]["drafts"]
    assert (after_prefill == after_prefill[:, :1]).all()
    with pytest.raises(AssertionError, match=WRONG_TEXT):
        assert_output_is_the_targets(run, bench.reference)
