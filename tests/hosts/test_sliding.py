"""Sliding-window targets, beyond the contract's rows."""

from dataclasses import replace

import pytest

from ascend_spec.observe.runs import EngineFailed
from tests.contract.rows.sliding import EVERY_LAYER, GPT_OSS, MIDDLE, Sliding
from tests.harness import workloads
from tests.harness.engine import BLOCK, Request, grouped, run_in_child
from tests.hosts.test_refusals import create_config
from tests.models.mistral import WINDOW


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
        assert bench.engine.submit(the_drafts_group) > 0 or setup == MIDDLE


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.parametrize(
    ("setup", "fix", "error", "message"),
    [
        (MIDDLE, "layer_metadata", AssertionError, "token"),
        (EVERY_LAYER, "strided_prompt", EngineFailed, "value must be contiguous"),
        (EVERY_LAYER, "window_size", AssertionError, "request"),
        (EVERY_LAYER, "inherited_window", AssertionError, "draft logits differ"),
    ],
    ids=str,
)
def test_the_host_fails_without_a_fix(open_bench, setup, fix, error, message):
    with open_bench(replace(setup, without_fix=fix)) as bench, pytest.raises(error, match=message):
        bench.run_exactly(workloads.steady(setup))


@pytest.mark.parametrize(
    ("setup", "change", "message"),
    [
        (Sliding(variant="middle", method="eagle"), {}, "--disable-hybrid-kv-cache-manager"),
        (EVERY_LAYER, {"hf_overrides": {"sliding_window": 1}}, "a sliding window of one token"),
        (EVERY_LAYER, {"prefill_context_parallel_size": 2}, "parallelism with sliding-window"),
    ],
    ids=["two_draft_layers", "window", "pcp"],
)
def test_refusal(tiny_pair, setup, change, message):
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, setup.arguments(*tiny_pair(setup)) | change)
