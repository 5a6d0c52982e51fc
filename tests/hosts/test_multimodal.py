"""Images in the prompt. The contract's rows hold the same engines to text alone."""

from dataclasses import replace

import pytest

from ascend_spec.observe.runs import EngineFailed
from tests.contract.rows.multimodal import FLASHCOMM, MROPE_DRAFT, PCP, ROWS
from tests.harness.engine import TOKEN_BUDGET, Setup, grouped, run_in_child
from tests.harness.images import WithImages, image
from tests.harness.launching import assert_left_to_the_host, create_config
from tests.harness.workloads import prompt

on_rows = pytest.mark.parametrize(
    "setup", [grouped(setup, in_ci="test" if names else "") for setup, names in ROWS.items()]
)


def after_images(setup):
    """Each request stands a different distance before its token index, and one none."""
    return [
        setup.request([*prompt(5), *image(4, 4), *prompt(3)], 14),
        setup.request([*image(2, 5, 1), *prompt(9), *image(6, 3, 2), 7], 20, arrives_at=1),
        setup.request(prompt(11), 10, arrives_at=1),
    ]


@on_rows
def test_drafts_after_images_are_exact(open_bench, setup):
    """vllm#54498: with K > 1, the stock drafter writes its keys into the prompt's slots."""
    with open_bench(setup) as bench:
        run = bench.run_exactly(after_images(setup))
    assert len(run.accepted_counts) >= 3
    assert any(step["replayed"] for step in run.steps) == setup.replays_drafts


@on_rows
def test_an_image_across_chunks_and_in_a_cached_prefix(open_bench, setup):
    shared = [*prompt(TOKEN_BUDGET - 20), *image(5, 6), *prompt(2 * setup.span - TOKEN_BUDGET)]
    requests = [setup.request([*shared, *image(2, 3, i)], 6, arrives_at=8 * i) for i in range(2)]
    with open_bench(setup) as bench:
        run = bench.run_exactly(requests)
    assert run.steps[0]["scheduled"] == [TOKEN_BUDGET]
    assert run.cached_tokens[1] >= setup.span


def image_across_a_short_chunk(setup):
    """The image begins in the first rank's tail, and the second has a row of its last two."""
    return [setup.request([*prompt(15), *image(2, 2)[:-1]], 4, longest_chunk=20)]


@pytest.mark.slow
@pytest.mark.parametrize("setup", [grouped(PCP)])
def test_a_rank_meets_an_image_in_a_chunk_of_two_tokens(open_bench, setup):
    with open_bench(setup) as bench:
        assert bench.run_exactly(image_across_a_short_chunk(setup)).steps[1]["scheduled"] == [2]


@pytest.mark.slow
def test_that_rank_has_not_encoded_the_image_without_our_fix(open_bench):
    setup = replace(PCP, mode="NONE", asynchronous=False, without_fix="unencoded_images")
    with open_bench(setup) as bench:
        with pytest.raises(EngineFailed):
            bench.generate(image_across_a_short_chunk(setup))
        assert "Encoder cache miss" in bench.engine.log


@pytest.mark.parametrize("setup", [grouped(MROPE_DRAFT)])
def test_token_indices_would_not_do(open_bench, setup):
    with open_bench(setup) as bench:
        bench.engine.submit(_turn_by_token_index, True)
        try:
            with (
                bench.sabotaged("no_draft_graphs"),
                pytest.raises(AssertionError, match=r"draft logits differ .* position 1"),
            ):
                bench.run_exactly(after_images(setup)[:1])
        finally:
            bench.engine.submit(_turn_by_token_index, False)


def _turn_by_token_index(wrong):
    """At the later positions. The engine's only worker is in this process."""
    from ascend_spec.hosts.common.rotary import _AtTargetPositions as Model

    right = vars(Model).get("right", Model.rotary_positions)

    def by_index(model, position):
        own = right(model, position)
        return position.views.positions.repeat(3, 1) if position.number else own

    Model.right, Model.rotary_positions = right, by_index if wrong else right


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.parametrize(
    ("family", "fix", "error", "message"),
    [
        ("qwen3_vl", "strided_encoder", EngineFailed, "value must be contiguous"),
        ("qwen3_omni", "omni_states", EngineFailed, "image_token_index"),
        ("qwen3_omni", "omni_positions", AssertionError, "step 0: draft logits differ"),
    ],
)
def test_the_host_fails_without_a_fix(open_bench, family, fix, error, message):
    setup = WithImages(family=family, variant="mrope", mode="NONE", without_fix=fix)
    with pytest.raises(error, match=message), open_bench(setup) as bench:
        bench.run_exactly(after_images(setup)[:1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"video_pruning_rate": 0.5}, "--video-pruning-rate"),  # vllm#43820
        ({"compilation_config": {"cudagraph_mm_encoder": True}}, "cudagraph_mm_encoder"),
    ],
)
@pytest.mark.xdist_group(str(MROPE_DRAFT))
def test_left_to_the_host(tiny_pair, change, message):
    assert_left_to_the_host(MROPE_DRAFT.arguments(*tiny_pair(MROPE_DRAFT)) | change, message)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_vl_moe", "kimi_k25"])
def test_flashcomm_needs_the_path_that_embeds_images(tiny_pair, family):
    setup = WithImages(family=family, **FLASHCOMM)
    arguments = setup.arguments(*tiny_pair(setup)) | {"language_model_only": True}
    with pytest.raises(RuntimeError, match=r"FlashComm on .* takes no images.*Leave out"):
        run_in_child(create_config, arguments)


@pytest.mark.xdist_group(str(MROPE_DRAFT))
def test_a_draft_with_mrope_is_left_to_the_host_for_a_target_without(tiny_pair):
    arguments = Setup().arguments(tiny_pair(Setup())[0], tiny_pair(MROPE_DRAFT)[1])
    assert_left_to_the_host(arguments, "a draft with M-RoPE")
