"""A draft that stores no head or embedding has the target's. One that lacks more is refused."""

from dataclasses import dataclass, replace

import pytest

from tests.contract.rows.dense import EAGER, MTP
from tests.contract.rows.experts import DEEPSEEK, GLM
from tests.contract.rows.hybrid import Hybrid
from tests.contract.rows.latent import MLA_DRAFT
from tests.contract.rows.quantised import QUANTISED_MTP
from tests.contract.rows.sparse import Sparse
from tests.harness.engine import RUNNER_V2, Request, Setup, run_in_child
from tests.harness.workloads import prompt
from tests.models.experts import DEPTH, change_weights

slow = pytest.mark.slow
only_on_0_23 = pytest.mark.skipif(RUNNER_V2, reason="the emulated NPU lacks its ops on 0.35")

LAYER = f"model.layers.{DEPTH}"


@dataclass(frozen=True)
class WithoutCopies(Setup):
    def build(self, folder):
        target, draft = super().build(folder)
        for table in ("embed_tokens", "shared_head.head"):
            change_weights(target, lambda weights, own=table: weights.pop(f"{LAYER}.{own}.weight"))
        return target, draft


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(Sparse(variant="glm", **EAGER), marks=only_on_0_23),
        pytest.param(WithoutCopies(**DEEPSEEK), marks=slow),
        pytest.param(WithoutCopies(**GLM, **EAGER, tp=2), marks=slow),
    ],
    ids=str,
)
def test_an_mtp_layer_without_copies_has_the_targets(open_bench, setup):
    with open_bench(setup) as bench:
        run = bench.run_exactly([Request(prompt(length), 16) for length in (9, 40)])
    assert max(run.accepted_counts) >= 2


def lacking(setup, tensor, parameter, *marks):
    return pytest.param(replace(setup, **EAGER), tensor, parameter, marks=marks, id=tensor)


@pytest.mark.parametrize(
    ("setup", "tensor", "parameter"),
    [
        lacking(Setup(method="eagle"), "layers.1.self_attn.k_proj.weight", "qkv_proj.weight"),
        lacking(Setup(**GLM), f"{LAYER}.mlp.experts.5.up_proj.weight", "w13_weight"),
        lacking(Setup(), "midlayer.hidden_norm.weight", "hidden_norm.weight", slow),
        lacking(Setup(**MLA_DRAFT), "midlayer.self_attn.q_a_proj.weight", "a_proj.weight", slow),
        lacking(Setup(**MTP), "model.mtp_layers.0.self_attn.v_proj.bias", "qkv_proj.bias", slow),
        lacking(Setup(**DEEPSEEK), f"{LAYER}.self_attn.o_proj.weight", "o_proj.weight", slow),
        lacking(QUANTISED_MTP, f"{LAYER}.mlp.experts.0.down_proj.weight", "w2_weight", slow),
        lacking(QUANTISED_MTP, f"{LAYER}.self_attn.k_proj.deq_scale", "deq_scale", slow),
        lacking(Hybrid(), "mtp.fc.weight", "fc.weight", slow),
        lacking(Sparse(), f"{LAYER}.self_attn.indexer.wk.weight", "wk_weights", slow, only_on_0_23),
    ],
)
def test_a_draft_that_lacks_a_weight_is_refused(tmp_path, setup, tensor, parameter):
    target, draft = setup.build(tmp_path)
    change_weights(draft, lambda weights: weights.pop(tensor))
    launch = setup.arguments(target, draft)
    ours = rf"lacks all or part of \S*{parameter}\S*\. Use"
    vllms = rf"not initialized from checkpoint: \S*{parameter}"  # 0.35 sees some of them first
    with pytest.raises(RuntimeError, match=f"{ours}|{vllms}" if RUNNER_V2 else ours):
        run_in_child(_start_without_the_rules, launch)


def _start_without_the_rules(arguments):
    """They would refuse an EAGLE3 draft sooner, if its files are of a kind that they can read."""
    from vllm import EngineArgs, LLMEngine

    from ascend_spec import families

    families.findings = lambda method, pair: []
    LLMEngine.from_engine_args(EngineArgs(**arguments))
