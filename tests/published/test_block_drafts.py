"""`check` takes a block draft in each trainer's format, and names the fault of a broken one."""

import json

import pytest
from safetensors.torch import load_file

from tests.contract.rows.blocks import DFLASH, Blocks
from tests.published.test_configs import fatal_findings
from tests.tools.conftest import tool  # noqa: F401  (a fixture)
from tests.tools.drafts import save

# ruff: noqa: F811

SECOND = Blocks(**DFLASH, second=True)


@pytest.mark.parametrize(
    ("setup", "form"),
    [
        (Blocks(), "DeepSeek"),
        (Blocks(**DFLASH, slides=True), "z-lab"),
        (SECOND, "z-lab"),
        (Blocks(speculators=True), "speculators"),
        (Blocks(**DFLASH, speculators=True), "speculators"),
    ],
    ids=str,
)
def test_a_sound_draft_fits(tool, tiny_pair, setup, form):
    target, draft = tiny_pair(setup)
    pair = ("--model", target, "--draft", draft, "--method", setup.method)
    code, text = tool("check", *pair, "--max-model-len", 128)
    *findings, verdict = text.splitlines()
    assert (code, verdict) == (0, f"This {form} draft fits {target}.")
    assert all(line.startswith("handled: There is no lm_head") for line in findings)


@pytest.mark.parametrize(
    ("setup", "keys", "absent", "message"),
    [
        (Blocks(), {"mask_token_id": None}, "", "Set mask_token_id"),
        (Blocks(), {"mask_token_id": 9999}, "", "It is 9999"),
        (Blocks(), {"markov_rank": "16"}, "", "Set markov_rank to a positive integer"),
        (Blocks(), {"target_layer_ids": [0, 30]}, "", "use a draft trained for this target"),
        (Blocks(), {"target_layer_ids": [1, 1]}, "", "names a layer twice"),
        (Blocks(), {"target_layer_ids": [0, 1, 2]}, "", "fc.weight"),
        (Blocks(), {}, "markov_head.markov_w2.weight", "markov_w2"),
        (Blocks(speculators=True), {}, "d2t", "d2t is missing"),
        (SECOND, {}, "layers.1.mlp_conv.base_kernel", "mlp_conv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_draft_is_named(tool, tiny_pair, tmp_path, setup, keys, absent, message):
    target, draft = tiny_pair(setup)
    config = json.loads((draft / "config.json").read_text())
    weights = load_file(draft / "model.safetensors")
    weights.pop(absent, None)
    broken = save(tmp_path / "draft", config | keys, weights)
    found = fatal_findings(tool, "--model", target, "--draft", broken, "--method", setup.method)
    assert message in " ".join(found)
