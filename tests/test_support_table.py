"""The tables of docs/support.md say what the launch check and the engine tests do."""

import json
import shutil
from dataclasses import replace

import pytest

from ascend_spec.checkpoint.names import stored_names
from ascend_spec.hosts.common import adapter
from tests.contract import support_table
from tests.contract.support_table import COLUMNS, FEATURES, MODELS, TESTED
from tests.harness.engine import _in_a_fork, run_in_child

DENSE = ("qwen3", "qwen3_5", "llama", "qwen2", "mistral")
RELEASE = adapter.release()


def test_both_files_are_what_the_rows_give():
    """`make support-table` mends them."""
    assert support_table.TABLE.read_text() == support_table.tested_json()
    assert support_table.PAGE.read_text() == support_table.page()


def test_every_tested_family_has_a_row_in_ci():
    for model, cells in support_table.documented(RELEASE).items():
        words = " ".join(cells.values())
        assert "CI" in words or "sweep" not in words or "block" in model, model


def _verdict(arguments):
    from vllm import EngineArgs

    from ascend_spec.config import UnsupportedSetup
    from ascend_spec.hosts.common import who_drafts

    try:
        decision = who_drafts.decide(EngineArgs(**arguments).create_engine_config())
    except UnsupportedSetup as error:
        return "refused", str(error)
    except Exception as error:
        return "host refuses", str(error)
    return "untested" if decision.drafter == "ours" else "host's loop", decision


def _verdicts(launches):
    """Each in a fork, as the host keeps its settings in globals. The first warms up the rest."""
    from vllm import EngineArgs

    EngineArgs(**launches["One card"]).create_model_config()
    return {name: _in_a_fork(lambda own=own: _verdict(own)) for name, own in launches.items()}


def with_four_heads(config):
    """So that every tiny model can be split over ranks. No weights are read."""
    text = config.get("text_config", config)
    if text.get("num_attention_heads", 4) < 4:
        text["num_attention_heads"] = 4
    return config


def launch(setup, feature, tiny_pair, folder):
    is_dense = setup.family in DENSE and setup.variant != "moe"
    changes = FEATURES[feature][0] | ({"ep": False} if is_dense else {})
    pair = tiny_pair(replace(setup, kv_heads=changes.get("kv_heads", setup.kv_heads)))
    target = shutil.copytree(pair[0], folder / feature, ignore=lambda *_: ["model.safetensors"])
    config = target / "config.json"
    config.write_text(json.dumps(with_four_heads(json.loads(config.read_text()))))
    if feature == "Quantised":  # this file alone switches the host's format on
        kinds = dict.fromkeys(stored_names(pair[0]), "FLOAT")
        (target / "quant_model_description.json").write_text(json.dumps(kinds))
    draft = target if pair[0] == pair[1] else pair[1]
    return replace(setup, **changes).arguments(target, draft) | {"max_model_len": setup.max_len}


@pytest.mark.parametrize("model", support_table.documented(RELEASE))
def test_the_table_is_the_launchs_verdict(model, tiny_pair, tmp_path):
    launches = {own: launch(MODELS[model][0], own, tiny_pair, tmp_path) for own in COLUMNS[RELEASE]}
    verdicts, cells = run_in_child(_verdicts, launches), support_table.documented(RELEASE)[model]
    wanted = {name: TESTED.get(cells[name], cells[name]) for name in launches}
    assert {name: word for name, (word, _) in verdicts.items()} == wanted, verdicts
    _, alone = verdicts["One card"]
    assert alone.is_tested == (cells["One card"] in TESTED)
