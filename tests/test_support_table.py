"""The table of docs/support.md says what the launch check and the engine tests do."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.contract.rows import ROWS
from tests.contract.rows.hybrid import Hybrid
from tests.contract.support_table import MODELS, documented, refusal
from tests.harness.engine import BLOCK, Setup, _in_a_fork, run_in_child
from tests.hosts import test_hand_over, test_mooncake

# For each column: what to launch it with, and whether a set-up has it.
FEATURES = {
    "One card": ({}, lambda s: s.tp * s.dp * s.pcp == 1),
    "TP": ({"tp": 2}, lambda s: s.tp > 1),
    "DP, EP": ({"dp": 2, "ep": True}, lambda s: s.dp > 1 and s.ep),
    "FlashComm": ({"tp": 2, "ep": True, "ascend": "flashcomm"}, lambda s: s.ascend == "flashcomm"),
    "PCP": ({"pcp": 2}, lambda s: s.pcp > 1),
    "DCP": ({"tp": 2, "dcp": 2, "kv_heads": 1, "interleave": BLOCK}, lambda s: s.dcp > 1),
    "Quantised": ({"dtype": "bfloat16"}, lambda s: hasattr(s, "weights")),
    "KV transfer": ({"role": "consumer"}, lambda s: s.role),
}
DENSE = ("llama", "qwen2", "mistral")
ENGINES = [
    *ROWS,
    *(node.values[0] for node in test_hand_over.DECODE_NODES),
]
ENGINES += [Setup(**test_mooncake.SPARSE, role="consumer"), Hybrid(role="consumer")]


def _refusals(launches):
    """Each in a fork, as the host keeps its settings in globals. The first warms up the rest."""
    from vllm import EngineArgs

    EngineArgs(**launches["One card"]).create_model_config()
    return {name: _in_a_fork(lambda own=own: refusal(own)) for name, own in launches.items()}


def with_four_heads(config):
    """So that every tiny model can be split over ranks. No weights are read."""
    text = config.get("text_config", config)
    if text.get("num_attention_heads", 4) < 4:
        text["num_attention_heads"] = 4
    return config


def launch(setup, feature, tiny_pair, folder):
    changes = FEATURES[feature][0] | ({"ep": False} if setup.family in DENSE else {})
    pair = tiny_pair(replace(setup, kv_heads=changes.get("kv_heads", setup.kv_heads)))
    target = shutil.copytree(pair[0], folder / feature, ignore=lambda *_: ["model.safetensors"])
    config = target / "config.json"
    config.write_text(json.dumps(with_four_heads(json.loads(config.read_text()))))
    if feature == "Quantised":  # this file alone switches the host's format on
        (target / "quant_model_description.json").write_text('{"lm_head.weight": "FLOAT"}')
    draft = target if pair[0] == pair[1] else pair[1]
    return replace(setup, **changes).arguments(target, draft) | {"max_model_len": setup.max_len}


@pytest.mark.parametrize("model", MODELS)
def test_the_table_is_the_launchs_verdict(model, tiny_pair, tmp_path):
    setup, kinds = MODELS[model][0], {(own.method, own.family) for own in MODELS[model]}
    launches = {name: launch(setup, name, tiny_pair, tmp_path) for name in FEATURES}
    refusals, found = run_in_child(_refusals, launches), {}
    engines = [each for each in ENGINES if (each.method, each.family) in kinds]
    for name, (_, has_it) in FEATURES.items():
        is_tested = any(map(has_it, engines))
        found[name] = "refused" if refusals[name] else "tested" if is_tested else "untested"
    for name, cause in refusals.items():  # the host's own would be of the tiny model's sizes
        assert not cause or cause.startswith("UnsupportedSetup"), f"{name}: {cause}"
    assert found == {name: documented(model)[name] for name in FEATURES}, refusals
