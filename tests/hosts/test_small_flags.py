"""The speculative config's own length limit, and the type of the KV cache."""

import json
import shutil
from dataclasses import dataclass

import pytest

from tests.harness.engine import Request, Setup, run_in_child
from tests.harness.launching import create_config
from tests.harness.workloads import prompt

LIMIT = 40


@dataclass(frozen=True)
class Limited(Setup):
    draft_limit: int = LIMIT

    def arguments(self, target, draft):
        arguments = super().arguments(target, draft)
        arguments["speculative_config"]["max_model_len"] = self.draft_limit
        return arguments


def verified_up_to(run):
    """For each step of the only request that had drafts, its length with them."""
    length, ends = len(run.requests[0].prompt), []
    for step in run.steps:
        if step["offered"][0]:
            ends.append(length + step["offered"][0])
        length += int((step["sampled"][0] >= 0).sum())
    return ends


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(Limited(mode="NONE"), id="async"),
        pytest.param(Limited(asynchronous=False), id="sync", marks=pytest.mark.slow),
    ],
)
def test_no_draft_is_verified_past_the_limit(open_bench, setup):
    with open_bench(setup) as bench:
        ends = verified_up_to(bench.run_exactly([Request(prompt(20), 40)]))
        assert LIMIT - 2 * (setup.k + 1) <= max(ends) <= LIMIT
        run = bench.run_exactly([Request(prompt(length), 12) for length in (5, LIMIT)])
        assert any(sorted(step["offered"]) == [0, setup.k] for step in run.steps)


@pytest.mark.slow
def test_the_host_ignores_the_limit(open_bench):
    with open_bench(Limited(mode="NONE", without_fix="draft_length_limit")) as bench:
        assert max(verified_up_to(bench.run_exactly([Request(prompt(20), 40)]))) > LIMIT


def test_a_cache_of_the_models_own_type_is_accepted_and_no_other(tiny_pair):
    arguments = Setup(dtype="bfloat16").arguments(*tiny_pair(Setup()))
    run_in_child(create_config, arguments | {"kv_cache_dtype": "bfloat16"})
    with pytest.raises(RuntimeError, match=r"(?s)UnsupportedSetup: .*--kv-cache-dtype fp8"):
        run_in_child(create_config, arguments | {"kv_cache_dtype": "fp8"})


def test_a_checkpoint_with_an_8_bit_cache_is_refused(tiny_pair, tmp_path):
    target, draft = tiny_pair(Setup())
    target = shutil.copytree(target, tmp_path / "target")
    description = {"kv_cache_type": "C8", "model.layers.0.self_attn.k_proj.kv_cache_scale": "C8"}
    (target / "quant_model_description.json").write_text(json.dumps(description))
    arguments = Setup(dtype="bfloat16").arguments(target, draft) | {"quantization": "ascend"}
    with pytest.raises(RuntimeError, match=r"(?s)UnsupportedSetup: .*cannot verify drafts"):
        run_in_child(create_config, arguments)
