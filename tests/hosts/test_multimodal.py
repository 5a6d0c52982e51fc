"""Images in the prompt. The contract's rows hold the same engines to text alone."""

import pytest

from ascend_spec.observe.runs import EngineFailed
from tests.contract.rows.multimodal import MROPE_DRAFT, QWEN
from tests.harness.engine import TOKEN_BUDGET, grouped
from tests.harness.images import ImageRequest, WithImages, image
from tests.harness.workloads import prompt

on_rows = pytest.mark.parametrize(
    "setup", [grouped(setup, in_ci="test" if names else "") for setup, names in QWEN.items()]
)


def after_images():
    """Each request stands a different distance before its token index, and one none."""
    return [
        ImageRequest([*prompt(5), *image(4, 4), *prompt(3)], 14),
        ImageRequest([*image(2, 5, 1), *prompt(9), *image(6, 3, 2), 7], 20, arrives_at=1),
        ImageRequest(prompt(11), 10, arrives_at=1),
    ]


@on_rows
def test_drafts_after_images_are_exact(open_bench, setup):
    """vllm#54498: with K > 1, the stock drafter writes its keys into the prompt's slots."""
    with open_bench(setup) as bench:
        run = bench.run_exactly(after_images())
    assert {0, 1, 2} <= set(run.accepted_counts)
    assert any(step["replayed"] for step in run.steps) == setup.replays_drafts


@on_rows
def test_an_image_across_chunks_and_in_a_cached_prefix(open_bench, setup):
    shared = [*prompt(TOKEN_BUDGET - 20), *image(5, 6), *prompt(2 * setup.span - TOKEN_BUDGET)]
    requests = [ImageRequest([*shared, *image(2, 3, i)], 6, arrives_at=8 * i) for i in range(2)]
    with open_bench(setup) as bench:
        run = bench.run_exactly(requests)
    assert run.steps[0]["scheduled"] == [TOKEN_BUDGET]
    assert run.cached_tokens[1] >= setup.span


@pytest.mark.parametrize("setup", [grouped(MROPE_DRAFT)])
def test_token_indices_would_not_do(open_bench, setup):
    with open_bench(setup) as bench:
        bench.engine.submit(_turn_by_token_index, True)
        try:
            with (
                bench.sabotaged("no_draft_graphs"),
                pytest.raises(AssertionError, match=r"draft logits differ .* position 1"),
            ):
                bench.run_exactly(after_images()[:1])
        finally:
            bench.engine.submit(_turn_by_token_index, False)


def _turn_by_token_index(wrong):
    """At the later positions. The engine's only worker is in this process."""
    from ascend_spec.hosts.v1.rotary import _AtTargetPositions as Model

    right = vars(Model).get("right", Model.rotary_positions)

    def by_index(model, position):
        own = right(model, position)
        return position.views.positions.repeat(3, 1) if position.number else own

    Model.right, Model.rotary_positions = right, by_index if wrong else right


@pytest.mark.slow
@pytest.mark.emulated
def test_the_host_hands_attention_strided_tensors_from_a_small_encoder(open_bench):
    with pytest.raises(EngineFailed, match="value must be contiguous"):
        open_bench(WithImages(variant="mrope", mode="NONE", without_fix="strided_encoder"))
