"""Quantised targets: the reference, what is refused, and that a comparison can still fail."""

import json
from dataclasses import replace

import pytest
import torch

from ascend_spec.checkpoint.quantised import DESCRIPTION
from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.reference.dense import load_model
from tests.contract.rows.experts import DEEPSEEK, QWEN
from tests.contract.rows.quantised import (
    QUANTISED_MTP,
    QUAROT,
    W8A8,
    Quantised,
    add_a_norm_before_fc,
)
from tests.harness import workloads
from tests.harness.compare import assert_exact
from tests.harness.engine import Request, Setup, grouped, run_in_child
from tests.harness.hand_over import handed_over
from tests.harness.launching import assert_left_to_the_host, create_config
from tests.models import quantised
from tests.models.experts import change_config, change_weights

TOKENS = workloads.prompt(24)


def drafted(reference):
    logits, states = reference.run_target(TOKENS[:-1])
    return logits, reference.draft(TOKENS, states, 2, forced=[7, 8])[1]


@pytest.mark.parametrize(
    ("weights", "rotated", "most"),
    [("w8a8", False, 0.03), ("dynamic", True, 0.03), ("w4a8_groups", False, 0.2)],
)
def test_the_reference_is_close_to_the_float_models(tiny_pair, weights, rotated, most):
    plain = Setup(**QWEN, dtype="bfloat16")
    setup = Quantised(**QWEN, weights=weights, rotated=rotated)
    ours, floats = (drafted(each.reference(*tiny_pair(each))) for each in (setup, plain))
    for own, exact in zip(ours, floats, strict=True):
        assert 0 < (own - exact).std() / exact.std() < most


def test_a_static_layer_clips_its_input_and_has_its_bias_from_the_integers(tiny_pair):
    target, _ = tiny_pair(QUANTISED_MTP)
    layer = load_model(target).model.layers[0].self_attn.q_proj
    plain = Setup(method="mtp", family="glm4_moe", dtype="bfloat16")
    exact = load_model(tiny_pair(plain)[0]).model.layers[0].self_attn.q_proj
    torch.testing.assert_close(layer.bias, exact.bias, atol=1e-4, rtol=0)
    largest = (127 - quantised.INPUT_OFFSET) * quantised.INPUT_SCALE
    x = torch.ones(1, layer.in_features)
    torch.testing.assert_close(layer(100 * x), largest * x @ layer.weight.T + layer.bias)


@pytest.mark.parametrize("setup", [grouped(QUANTISED_MTP), grouped(QUAROT)])
def test_a_draft_with_wrong_rotary_positions_is_caught(open_bench, setup):
    requests = [Request(workloads.prompt(9), 4)]
    with (
        open_bench(setup) as bench,
        bench.sabotaged("poison_when_eager", "positions"),
        pytest.raises(AssertionError, match="draft logits differ"),
    ):
        bench.run_exactly(requests)


@pytest.mark.parametrize("kind", ["W4A4_FLATQUANT_DYNAMIC", "W8A8_MXFP8"])
def test_other_formats_may_launch_but_have_no_reference(tmp_path, kind):
    setup = Quantised(weights="dynamic")
    target, draft = setup.build(tmp_path)
    path = target / DESCRIPTION
    path.write_text(path.read_text().replace(quantised.DYNAMIC, kind))
    run_in_child(create_config, setup.arguments(target, draft))
    with pytest.raises(CouldNotRun, match=f"quantised as {kind}.*Compare against stock"):
        setup.reference(target, draft)


def with_a_second_norm(target, draft):
    add_a_norm_before_fc(draft, "fc_norm")


def without_a_head(target, draft):
    change_config(
        draft, draft_vocab_size=json.loads((draft / "config.json").read_text())["vocab_size"]
    )
    change_weights(draft, lambda weights: [weights.pop(name) for name in ("lm_head.weight", "d2t")])


def without_the_rotation(target, draft):
    (target / quantised.ROTATION).unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(with_a_second_norm, "one norm at most"), (without_a_head, "has no lm_head")],
)
def test_a_rotation_that_cannot_be_undone_is_left_to_the_host(tmp_path, spoil, message):
    pair = QUAROT.build(tmp_path)
    spoil(*pair)
    assert_left_to_the_host(QUAROT.arguments(*pair), "QuaRot", message)


def test_a_target_without_its_rotation_is_refused(tmp_path):
    pair = QUAROT.build(tmp_path)
    without_the_rotation(*pair)
    with pytest.raises(RuntimeError, match=r"(?s)UnsupportedSetup: .*whose rotation is not at"):
        run_in_child(create_config, QUAROT.arguments(*pair))


@pytest.mark.slow
def test_float16_whose_scales_are_stored_as_integers(open_bench):
    setup = Quantised(weights="static", dtype="float16", mode="NONE")
    with open_bench(setup) as bench:
        run = bench.generate(workloads.steady(setup))
    as_coarse_as_int8 = replace(setup, dtype="bfloat16")
    assert len(assert_exact(run, bench.reference, as_coarse_as_int8)) > 1


DECODE_NODE = Quantised(**DEEPSEEK, **W8A8, role="consumer", norm_biases=True)


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.parametrize("setup", [DECODE_NODE, replace(DECODE_NODE, tp=2, mode="NONE")], ids=str)
def test_a_decode_node_drafts_through_the_fused_mla_op(open_bench, setup):
    """Such a node drops the weights of the unfused path, so no other can have run."""
    with open_bench(setup) as bench:
        run = bench.run_exactly(handed_over(setup, "async"))
        assert "mlapo disabled" not in bench.engine.log
    assert len(run.accepted_counts) > 1
