"""Targets and drafts turn their keys as they were trained to, over the whole context."""

import json
from dataclasses import dataclass, replace

import pytest

from ascend_spec.observe.against_reference import load_reference
from tests.contract.rows.dense import EAGER
from tests.contract.rows.latent import NO_EXPERTS
from tests.harness.engine import BLOCK, RUNNER_V2, Request, Setup, run_in_child
from tests.harness.launching import refusal
from tests.harness.workloads import prompt
from tests.models.experts import change_config
from tests.models.qwen3_vl import INTERLEAVED

slow = pytest.mark.slow

STORED_POSITIONS = 2 * BLOCK
YARN = {"rope_type": "yarn", "rope_theta": 5000.0, "factor": 4.0}
YARN["original_max_position_embeddings"] = BLOCK
OVERRIDES = {
    "as_qwen3s_card": {"rope_parameters": YARN},
    "with_a_gain": {"rope_parameters": YARN | {"attention_factor": 1.3}},
    "with_two_scales": {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}},
    "by_the_older_name": {"rope_scaling": YARN},
    "with_mrope": {"text_config": {"rope_parameters": INTERLEAVED | YARN}},
}
STORED = {"plain": None, "yarn": {"type": "yarn", "factor": 2.0}}
STORED["yarn"]["original_max_position_embeddings"] = BLOCK


@dataclass(frozen=True)
class Overridden(Setup):
    overrides: str = "as_qwen3s_card"
    stored: str = ""  # the target's own scaling, whose table ends before the context

    @property
    def checkpoint(self):
        return (*super().checkpoint, self.stored)

    def build(self, folder):
        target, draft = super().build(folder)
        if self.stored:
            own = {"rope_scaling": STORED[self.stored], "max_position_embeddings": STORED_POSITIONS}
            change_config(target, **own)
        return target, draft

    @property
    def hf_overrides(self):
        """vLLM writes into them. 0.35 no longer takes the longest context from the factor."""
        own = json.loads(json.dumps(OVERRIDES[self.overrides]))
        return own | {"max_position_embeddings": 4 * BLOCK} if RUNNER_V2 and self.stored else own

    def arguments(self, target, draft):
        return super().arguments(target, draft) | {"hf_overrides": self.hf_overrides}

    def reference(self, target, draft):
        return load_reference(self.method, target, draft, self.hf_overrides)


# The draft's own YaRN is another, and reaches 256 positions.
QWEN3 = Overridden(family="qwen3", draft_keys="yarn_and_an_unused_window", **EAGER)
DEEPSEEK = Overridden(**NO_EXPERTS, **EAGER, stored="plain")
VL = Overridden(family="qwen3_vl", overrides="with_mrope", **EAGER)


def past_the_stored_table():
    return [Request(prompt(STORED_POSITIONS + 40), 8, sampling={"prompt_logprobs": 0})]


@pytest.mark.parametrize(
    "setup",
    [
        QWEN3,
        DEEPSEEK,
        pytest.param(VL, marks=slow),
        pytest.param(replace(QWEN3, overrides="with_a_gain", draft_keys=""), marks=slow),
        pytest.param(replace(QWEN3, overrides="with_two_scales", draft_keys="linear"), marks=slow),
        pytest.param(replace(DEEPSEEK, stored="yarn", mode="FULL_DECODE_ONLY"), marks=slow),
        pytest.param(replace(DEEPSEEK, stored="yarn", overrides="by_the_older_name"), marks=slow),
        pytest.param(replace(DEEPSEEK, overrides="with_a_gain"), marks=slow),
    ],
    ids=str,
)
def test_yarn_by_an_override_is_exact(open_bench, setup):
    with open_bench(setup) as bench:
        bench.run_exactly(past_the_stored_table())


@slow
@pytest.mark.parametrize("setup", [QWEN3] if RUNNER_V2 else [QWEN3, VL], ids=str)
def test_the_host_has_other_angles_without_our_fix(open_bench, setup):
    with (
        open_bench(replace(setup, without_fix="yarn_table")) as bench,
        pytest.raises(AssertionError, match=r"differ|not the reference's"),
    ):
        bench.run_exactly(past_the_stored_table())


def _context(arguments):
    from vllm import EngineArgs

    return EngineArgs(**arguments).create_engine_config().model_config.max_model_len


@pytest.mark.parametrize("plugin", [True, False])
def test_a_drafts_short_table_leaves_the_context_as_it_is(tiny_pair, plugin):
    setup = Setup(draft_keys="yarn_and_an_unused_window", plugin=plugin)
    context = run_in_child(_context, setup.arguments(*tiny_pair(setup)))
    assert context == (STORED_POSITIONS if RUNNER_V2 and not plugin else setup.max_len)


def test_a_table_that_cannot_be_enlarged_is_refused(tmp_path):
    target, draft = Setup().build(tmp_path)
    change_config(draft, rope_scaling={"rope_type": "dynamic", "factor": 2.0})
    assert "pass --max-model-len 128" in run_in_child(refusal, Setup().arguments(target, draft))


def test_an_mla_target_that_would_not_truncate_is_refused(tiny_pair):
    arguments = DEEPSEEK.arguments(*tiny_pair(DEEPSEEK))
    arguments["hf_overrides"]["rope_parameters"]["truncate"] = False
    assert '"truncate": false for an MLA target' in run_in_child(refusal, arguments)
