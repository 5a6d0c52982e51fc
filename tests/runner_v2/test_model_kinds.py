"""On vllm-ascend 0.35, the triggers of 0.23's fixes for one kind of model.

contract/rows/runner_v2.py has the sliding-window targets with their fixes in place.
"""

from dataclasses import replace

import pytest

from tests.contract.rows.dense import EAGER
from tests.contract.rows.hybrid import QWEN3_5
from tests.contract.rows.latent import MLA_DRAFT, NO_EXPERTS
from tests.contract.rows.runner_v2 import CACHING, MROPE_DRAFT, MROPE_SPLIT, QUANTISED_GLM_5
from tests.contract.rows.sliding import EVERY_LAYER, GPT_OSS
from tests.harness import workloads
from tests.harness.engine import BLOCK, Request, Setup
from tests.harness.images import WithImages
from tests.hosts import hybrid_workloads
from tests.hosts import test_hybrid as hybrid
from tests.hosts.test_latent import Unchunked, prompts_beside_a_decode
from tests.hosts.test_multimodal import after_images, image_across_a_short_chunk
from tests.hosts.test_sparse import KEPT, IndexCache, Long

pytestmark = pytest.mark.emulated
slow = pytest.mark.slow

WRONG_TEXT = "output token .* is not the reference's"
UNCHUNKED = Unchunked(**NO_EXPERTS, **EAGER)
OWN_YARN = Setup(**MLA_DRAFT, variant="yarn")


def two_prompts(setup):
    return [Request(workloads.prompt(length), 12) for length in (9, 40)]


# As those of hosts/test_hybrid.py, whose steps have other shapes under this scheduler.


def lone_tail(bench):
    bench.run_exactly(hybrid_workloads.lone_tail(bench.setup))


def budget_that_shrinks(bench):
    hybrid.shrinking_budget(bench, two_prompts(bench.setup))


def near_the_length_limit(bench):
    lengths = (bench.setup.max_len - 3, 3)
    bench.run_exactly([Request(workloads.prompt(length), 9) for length in lengths])


def shared_states(bench):
    assert bench.run_exactly(hybrid_workloads.unaligned_chunk(bench.setup)).cached_tokens[-1] > 0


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


@pytest.mark.parametrize(
    ("setup", "workload"),
    [
        pytest.param(MROPE_DRAFT, after_images, marks=pytest.mark.xdist_group(str(MROPE_DRAFT))),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (MROPE_SPLIT, after_images),
                (WithImages(family="qwen3_vl_moe", **EAGER), after_images),
                (WithImages(family="qwen3_omni", **EAGER), after_images),
                (WithImages(family="kimi_k25", **EAGER), after_images),
                (WithImages(pcp=2, **EAGER), image_across_a_short_chunk),
            ]
        ),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_drafts_are_exact_after_images(open_bench, setup, workload):
    """0.23 needs strided_encoder, omni_states, omni_positions and unencoded_images for these."""
    with open_bench(setup) as bench:
        bench.run_exactly(workload(setup))


@slow
@pytest.mark.parametrize(
    ("setup", "fix", "workload", "symptom"),
    [
        (EVERY_LAYER, "window_size", two_prompts, WRONG_TEXT),
        (EVERY_LAYER, "inherited_window", two_prompts, "draft logits differ"),
        (GPT_OSS, "sink_rows", two_prompts, "the last query length must equal T"),
        (OWN_YARN, "target_angles", two_prompts, WRONG_TEXT),
        (UNCHUNKED, "whole_prompts", prompts_beside_a_decode, "too few block-table rows"),
        (QWEN3_5, "padded_first_token", hybrid_workloads.tails, WRONG_TEXT),
        (QUANTISED_GLM_5, "draft_quantisation", two_prompts, "were not initialized"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_host_fails_without(open_bench, setup, fix, workload, symptom):
    with (
        pytest.raises((AssertionError, RuntimeError), match=symptom),
        open_bench(replace(setup, without_fix=fix)) as bench,
    ):
        bench.run_exactly(workload(setup))


@pytest.mark.parametrize(
    ("setup", "check"),
    [
        hybrid.case(QWEN3_5, hybrid.tails_beside_a_decode, in_ci=True),
        hybrid.case(QWEN3_5, hybrid.recomputed_output),
        hybrid.case(QWEN3_5, hybrid.idle_step),
        hybrid.case(QWEN3_5, lone_tail),
        hybrid.case(QWEN3_5, budget_that_shrinks),
        hybrid.case(CACHING, hybrid.moving_rows),
        hybrid.case(CACHING, shared_states, in_ci=True),
        hybrid.case(CACHING, hybrid.shrinking_budget_at_a_block_edge),
        hybrid.case(CACHING, near_the_length_limit),
        hybrid.case(hybrid.HALF, hybrid.old_states_under_keys),
        hybrid.case(replace(QWEN3_5, images=True), hybrid.after_images),
    ],
)
def test_recurrent_states_survive(open_bench, setup, check):
    with open_bench(setup) as bench:
        check(bench)


@slow
@pytest.mark.parametrize("setup", [Long(), IndexCache(variant="glm")], ids=str)
def test_sparse_attention_drops_the_keys_that_the_reference_does(open_bench, setup):
    with open_bench(setup) as bench:
        bench.run_exactly(
            [Request(workloads.prompt(9), 18), Request(workloads.prompt(KEPT + 60), 5)]
        )
