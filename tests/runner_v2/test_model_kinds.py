"""On vllm-ascend 0.35, the triggers of 0.23's fixes for one kind of model.

rows.py has the sliding-window targets with their fixes in place.
"""

from dataclasses import replace

import pytest

from tests.contract.rows.dense import EAGER
from tests.contract.rows.experts import DEEPSEEK, DP
from tests.contract.rows.latent import MLA_DRAFT, NO_EXPERTS
from tests.contract.rows.sliding import EVERY_LAYER, GPT_OSS
from tests.harness import workloads
from tests.harness.compare import assert_output_is_the_targets
from tests.harness.engine import BLOCK, Request, Setup
from tests.harness.images import WithImages
from tests.hosts.test_latent import Unchunked, prompts_beside_a_decode
from tests.hosts.test_multimodal import after_images, image_across_a_short_chunk

pytestmark = pytest.mark.emulated
slow = pytest.mark.slow

WRONG_TEXT = "output token .* is not the reference's"
UNCHUNKED = Unchunked(**NO_EXPERTS, **EAGER)
OWN_YARN = Setup(**MLA_DRAFT, variant="yarn")


def two_prompts(setup):
    return [Request(workloads.prompt(length), 12) for length in (9, 40)]


@pytest.mark.short
def test_a_window_holds_as_many_keys_as_it_says(open_bench):
    with open_bench(EVERY_LAYER) as bench:
        bench.run_exactly(two_prompts(EVERY_LAYER))


@slow
@pytest.mark.parametrize("setup", [Setup(**MLA_DRAFT), OWN_YARN, replace(OWN_YARN, pcp=2)], ids=str)
def test_a_draft_with_mla_and_its_target_each_have_their_own_angles(open_bench, setup):
    with open_bench(setup) as bench:
        bench.run_exactly([*two_prompts(setup), Request(workloads.prompt(150), 6, arrives_at=2)])


@slow
def test_mla_without_chunked_prefill(open_bench):
    with open_bench(UNCHUNKED) as bench:
        assert bench.run_exactly(prompts_beside_a_decode(UNCHUNKED)).cached_tokens[1] >= BLOCK


@slow
@pytest.mark.parametrize(
    ("setup", "workload"),
    [
        (WithImages(variant="mrope", **EAGER), after_images),  # 0.23 needs strided_encoder
        (WithImages(family="qwen3_vl_moe", **EAGER), after_images),
        (WithImages(family="qwen3_omni", **EAGER), after_images),  # omni_states, omni_positions
        (WithImages(family="kimi_k25", **EAGER), after_images),
        (WithImages(pcp=2, **EAGER), image_across_a_short_chunk),  # unencoded_images
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_images_need_no_fix(open_bench, setup, workload):
    """Of the text. After an image, this host turns a draft by the token's index."""
    requests = [replace(own, sampling={"logprobs": 0}) for own in workload(setup)]
    with open_bench(setup) as bench:
        run = bench.generate(requests)
    assert_output_is_the_targets(run, bench.reference)
    for request, output, logprobs in zip(requests, run.outputs, run.logprobs, strict=True):
        logits, _ = bench.reference.run_target(request.prompt)
        expected = logits[-1].log_softmax(-1)[output[0]]
        assert logprobs[0][output[0]] == pytest.approx(float(expected), abs=1e-4)


@slow
@pytest.mark.parametrize(
    ("setup", "fix", "workload", "symptom"),
    [
        (EVERY_LAYER, "window_size", two_prompts, WRONG_TEXT),
        (EVERY_LAYER, "inherited_window", two_prompts, "draft logits differ"),
        (GPT_OSS, "sink_rows", two_prompts, "the last query length must equal T"),
        (OWN_YARN, "target_angles", two_prompts, WRONG_TEXT),
        (UNCHUNKED, "whole_prompts", prompts_beside_a_decode, "too few block-table rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_host_fails_without(open_bench, setup, fix, workload, symptom):
    with (
        pytest.raises((AssertionError, RuntimeError), match=symptom),
        open_bench(replace(setup, without_fix=fix)) as bench,
    ):
        bench.run_exactly(workload(setup))


@slow
def test_prompt_logprobs_under_lm_head_tp(open_bench):
    """0.23 needs shared_head, which refuses them."""
    setup = Setup(**DEEPSEEK, **DP, **EAGER, ascend="lmhead_tp")
    with open_bench(setup) as bench:
        bench.run_exactly(workloads.prompt_logprobs(setup))
