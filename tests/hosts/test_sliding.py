"""Sliding-window targets, beyond the contract's rows."""

from dataclasses import replace

import pytest

from ascend_spec.observe.runs import EngineFailed
from tests.contract.rows.sliding import EVERY_LAYER, GPT_OSS, MIDDLE, SEVERAL_LAYERS
from tests.harness import workloads
from tests.harness.engine import BLOCK, Request, grouped, run_in_child
from tests.harness.launching import create_config
from tests.models.mistral import WINDOW

DRAFTS_GROUP = {EVERY_LAYER: 3, MIDDLE: 2, GPT_OSS: 1}


def the_drafts_group():
    from ascend_spec.observe import session

    runner = session.engine.model_executor.driver_worker.model_runner
    return runner.drafter.kv_cache_gid


@pytest.mark.parametrize(
    "setup", [grouped(EVERY_LAYER), grouped(MIDDLE), grouped(GPT_OSS, pytest.mark.slow)]
)
def test_blocks_are_freed_while_requests_decode(open_bench, setup):
    """vllm-ascend#8508 and #13518: a sliding layer's block table changes under steps in flight."""
    lengths = (5, BLOCK + WINDOW - 6, 2 * BLOCK - 6)
    with open_bench(setup) as bench:
        bench.run_exactly([Request(workloads.prompt(length), 30) for length in lengths])
        assert bench.engine.submit(the_drafts_group) == DRAFTS_GROUP[setup]


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.parametrize(
    ("setup", "fix", "error", "message"),
    [
        (MIDDLE, "layer_metadata", AssertionError, "token"),
        (EVERY_LAYER, "strided_prompt", EngineFailed, "value must be contiguous"),
        (EVERY_LAYER, "window_size", AssertionError, "request"),
        (EVERY_LAYER, "inherited_window", AssertionError, "draft logits differ"),
        (GPT_OSS, "sink_rows", EngineFailed, "the last query length must equal T"),
    ],
    ids=str,
)
def test_the_host_fails_without_a_fix(open_bench, setup, fix, error, message):
    with pytest.raises(error, match=message), open_bench(replace(setup, without_fix=fix)) as bench:
        bench.run_exactly(workloads.steady(setup))


@pytest.mark.parametrize(
    ("setup", "change", "message"),
    [
        (SEVERAL_LAYERS, {"disable_hybrid_kv_cache_manager": False}, "different KV cache groups"),
        (EVERY_LAYER, {"hf_overrides": {"sliding_window": 1}}, "a sliding window of one token"),
        (EVERY_LAYER, {"prefill_context_parallel_size": 2}, "parallelism with sliding-window"),
    ],
    ids=["two_draft_layers", "window", "pcp"],
)
def test_refusal(tiny_pair, setup, change, message):
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, setup.arguments(*tiny_pair(setup)) | change)
