"""The host fails without each of our fixes. When one of these stops failing, drop that fix.

The other engine tests run the same cases with the fixes in place.
"""

from dataclasses import replace

import psutil
import pytest

from ascend_spec.hosts.common import fixing
from demo.server import serve
from tests.harness import hand_over, lossless, workloads
from tests.harness.compare import assert_output_is_the_targets
from tests.harness.engine import Setup
from tests.published.test_who_drafts import WithPromptEmbeddings, two_prompts

pytestmark = pytest.mark.emulated  # on an NPU, a bad index can take the card down

IN_OTHER_MODULES = {  # as is every fix of the other folders
    *("grammar_backends", "grammar_errors", "outlines_end", "paused_steps"),
    *("stale_prompt_logprobs", "draft_length_limit", "block_records", "sampling_room"),
}
FIXES = [
    path.stem
    for path in fixing.FILES
    if path.parent.name in ("parallel", "sampling", "scheduler")
    and path.stem not in IN_OTHER_MODULES
]
PCP = Setup(pcp=2, mode="NONE", asynchronous=False)
WRONG_TEXT = "output token .* is not the reference's"

NOT_PLAIN = "the output is not that of plain decoding"
EAGER = Setup(mode="NONE")
DECODE_NODE = replace(EAGER, role="consumer")


def exactly(workload):
    return lambda bench, plain: bench.run_exactly(workload(bench.setup))


FAULTS = {
    "draft_slots": (replace(PCP, asynchronous=True), exactly(workloads.steady), WRONG_TEXT),
    "verify_mask": (replace(PCP, interleave=128), exactly(workloads.steady), WRONG_TEXT),
    "ragged_decode": (PCP, exactly(workloads.json_schema), "is invalid for input of size"),
    "empty_shard": (PCP, exactly(workloads.uneven_chunks), WRONG_TEXT),
    "prompt_as_decode": (
        Setup(tp=2, dcp=2, kv_heads=1),
        exactly(workloads.decode_shaped_chunk),
        "no attribute 'num_computed_tokens_of_pcp_dcp'",
    ),
    "gather_buffers": (replace(PCP, k=5), exactly(workloads.full_batches), "not be broadcast"),
    "padding_positions": (PCP, exactly(workloads.padded_past_the_limit), "index out of range"),
    "prompt_logprobs": (PCP, exactly(workloads.prompt_logprobs), "prompt logprobs differ"),
    "zeroed_positions": (PCP, exactly(workloads.one_token_tails), f"{WRONG_TEXT}|logits differ"),
    "stale_results": (EAGER, lossless.cache_reset, NOT_PLAIN),
    "short_chunks": (
        replace(PCP, role="consumer", interleave=128),
        exactly(workloads.tails_beside_a_decode),
        WRONG_TEXT,
    ),
    "placeholder_drafts": (DECODE_NODE, hand_over.local_prefix_hit, "out of bounds"),
    "lookahead_blocks": (DECODE_NODE, exactly(workloads.chunk_to_a_block_edge), "logits differ"),
    "grammar_switch": (EAGER, lossless.reasoning, NOT_PLAIN),
    "grammar_end": (EAGER, lossless.ignored_end, NOT_PLAIN),
    "unmasked_drafts": (EAGER, lossless.reasoning, NOT_PLAIN),
    "unembedded_rows": (
        WithPromptEmbeddings(mode="NONE"),
        lambda bench, plain: assert_output_is_the_targets(
            bench.generate(two_prompts()), bench.reference
        ),
        WRONG_TEXT,
    ),
    "own_verifier": (EAGER, lossless.minimum_length, NOT_PLAIN),
}


@pytest.mark.parametrize("fix", FIXES)
def test_the_host_fails_without(fix, open_bench, plain):
    setup, case, symptom = FAULTS[fix]
    with (
        open_bench(replace(setup, without_fix=fix)) as bench,
        pytest.raises((AssertionError, RuntimeError), match=symptom),
    ):
        case(bench, plain(setup))


def test_the_stock_stack_repeats_its_first_draft_and_garbles_output(open_bench):
    with open_bench(replace(PCP, asynchronous=True, plugin=False)) as bench:
        run = bench.engine.generate(workloads.steady(bench.setup))
    after_prefill = run.steps[0]["drafts"]
    assert (after_prefill == after_prefill[:, :1]).all()
    with pytest.raises(AssertionError, match=WRONG_TEXT):
        assert_output_is_the_targets(run, bench.reference)


@pytest.mark.slow
def test_without_exit_code_the_server_exits_with_0_when_its_engine_dies(tiny_pair, tmp_path):
    target, draft = tiny_pair(Setup())
    flags = ["--max-model-len", "128", "--enforce-eager", "--dtype", "float32"]
    with serve(tmp_path / "log", flags, str(target), draft, plugin=False) as server:
        children = psutil.Process(server.process.pid).children()
        next(child for child in children if "EngineCor" in child.name()).kill()
        assert server.process.wait(timeout=120) == 0
