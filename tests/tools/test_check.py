"""Each trap of a draft checkpoint is caught in each format, and a sound pair passes quietly."""

import os
import re
import shutil
import sys
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoConfig

from tests.contract.rows.borrowed_head import HEADLESS
from tests.harness.engine import Setup, run_in_child
from tests.harness.launching import create_config
from tests.tools.drafts import LAYER_IDS, as_speculators, load, save

FORMATS = {
    "SpecForge": lambda config, weights: (config, weights),
    "EAGLE": lambda config, weights: (config | {"architectures": ["LlamaForCausalLM"]}, weights),
    "AngelSlim": lambda config, weights: (
        config | {"architectures": ["Eagle3LlamaForCausalLM"], "target_model_type": "llama"},
        weights,
    ),
    "speculators": as_speculators,
}


@pytest.fixture
def check(tool, pair, tmp_path):
    def run(config, weights, *flags, pickled=False, target=pair[0], context=128):
        draft = save(tmp_path / "draft", config, weights, pickled)
        return tool(
            "check", "--model", target, "--draft", draft, "--max-model-len", context, *flags
        )

    return run


def changed(stored, changes):
    return {name: value for name, value in (stored | changes).items() if value is not None}


@pytest.mark.parametrize("name", FORMATS)
def test_a_sound_pair_passes_quietly(check, pair, name):
    code, text = check(*FORMATS[name](*load(pair[1])), pickled=name == "EAGLE")
    assert (code, text) == (0, f"This {name} draft fits {pair[0]}.\n")


TRAPS = [
    ({}, {"d2t": None}, "d2t is missing"),
    ({}, {"d2t": torch.arange(240) + 17}, "It must hold offsets"),
    ({}, {"d2t": -torch.arange(240)}, "1 distinct ids"),
    ({}, {"d2t": torch.zeros(240)}, "must be 240 integers"),
    ({}, {"lm_head.weight": None}, "would draft with an empty head"),
    ({"draft_vocab_size": 200}, {}, "lm_head.weight is (240, 128), but the config makes it (200,"),
    ({"hidden_size": 64}, {}, "expects target states of width 64, but they have 128"),
    ({"vocab_size": 32000}, {}, "vocab_size is 32000, and the target's 257"),
    ({LAYER_IDS: [0, 1, 7]}, {}, "distinct ones in 0-3"),
    ({LAYER_IDS: [0, 1]}, {}, "fc.weight is (128, 384)"),
    ({"num_hidden_layers": 40}, {}, "num_hidden_layers is 40, but the weights have 1"),
    ({"intermediate_size": "128"}, {}, "Set intermediate_size to a positive integer"),
    ({}, {"midlayer.self_attn.k_norm.weight": torch.ones(128)}, "Its layer is Qwen3's"),
    ({}, {"midlayer.hidden_norm.weight": None, "fc.weight": torch.ones(128, 256)}, '"eagle"'),
]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("keys", "tensors", "message"), TRAPS)
def test_a_fatal_trap(check, pair, name, keys, tensors, message):
    config, weights = load(pair[1])
    code, text = check(*FORMATS[name](changed(config, keys), changed(weights, tensors)))
    assert code == 1
    assert message in text


def levels(result):
    return result[0], [(each["level"], each["rule"]) for each in result[1]["findings"]]


def test_a_short_rotary_table_is_handled_unless_its_angles_depend_on_its_length(check, pair):
    config, weights = load(pair[1])
    assert levels(check(config, weights, "--json", context=384)) == (0, [("handled", "rotary")])
    scaled = config | {"rope_parameters": {"rope_type": "dynamic", "factor": 2}}
    assert levels(check(scaled, weights, "--json", context=384)) == (1, [("fatal", "rotary")])


@pytest.mark.parametrize(
    ("keys", "level"),
    [
        ({"norm_output": True}, "handled"),
        ({"use_gates": True}, "warning"),
        ({"norm_before_residual": None}, "warning"),
    ],
)
def test_keys_of_a_speculators_config(check, pair, keys, level):
    config, weights = as_speculators(*load(pair[1]))
    assert levels(check(changed(config, keys), weights, "--json")) == (0, [(level, "keys")])


def test_what_costs_acceptance_is_a_warning(check, pair, tmp_path):
    config, weights = load(pair[1])
    random = weights | {"embed_tokens.weight": torch.randn(257, 128)}
    assert levels(check(config, random, "--json")) == (0, [("warning", "embedding")])
    normed = config | {"norm_output": True}
    assert levels(check(normed, weights, "--json")) == (0, [("warning", "keys")])
    deep = save(tmp_path / "deep", load(pair[0])[0] | {"num_hidden_layers": 32}, {})
    outputs = changed(config, {LAYER_IDS: None, "eagle_config": {LAYER_IDS: [1, 15, 28]}})
    assert "write [2, 16, 29]" in check(outputs, weights, target=deep)[1]


@pytest.mark.parametrize("ids", [[1, 17, 32], [24, 30, 36]])
def test_nvidias_drafts_for_gpt_oss_pass(check, tiny_pair, tmp_path, ids):
    target, draft = tiny_pair(HEADLESS)
    sizes = {"model_type": "gpt_oss", "num_hidden_layers": 36}
    deep = save(tmp_path / "deep", load(target)[0] | sizes, {})
    config, weights = load(draft)
    config["eagle_config"][LAYER_IDS] = ids
    result = check(config, weights, "--json", target=deep)
    assert (levels(result), result[1]["draft_format"]) == ((0, [("handled", "head")]), "ModelOpt")
    shuffled = weights | {"d2t": torch.arange(256, -257, -2)}
    assert "would draft with an empty head" in check(config, shuffled, target=deep)[1]


@pytest.mark.parametrize(
    "keys",
    [
        {"architectures": ["Eagle3MiniMaxM2ForCausalLM"]},
        {"architectures": ["Eagle3Qwen3vlForCausalLM"]},
        {"sliding_window": 64, "layer_types": ["full_attention"]},
        {"rope_parameters": None, "rope_scaling": {"type": "mrope"}},
    ],
)
def test_keys_of_published_drafts(check, pair, keys):
    config, weights = load(pair[1])
    result = check(config | keys, weights, "--json", context=384)
    assert levels(result) == (0, [("handled", "rotary")])


def test_a_hub_name_goes_to_modelscope_if_vllms_would(tool, pair, monkeypatch):
    def snapshot_download(model_id, allow_patterns, local_files_only):
        assert local_files_only
        print("Downloading")
        return {"org/target": str(pair[0]), "org/draft": str(pair[1])}[model_id]

    monkeypatch.setenv("VLLM_USE_MODELSCOPE", "True")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setitem(sys.modules, "modelscope", None)
    names = ("check", "--json", "--model", "org/target", "--draft")
    assert "To ask ModelScope, install modelscope" in tool(*names, "org/draft")[1]
    monkeypatch.setitem(sys.modules, "modelscope", Mock(snapshot_download=snapshot_download))
    assert tool(*names, "org/draft")[1]["holds"]
    assert "ModelScope does not have it" in tool(*names, "org/absent")[1]


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_code_in_a_pickle_is_never_run(check, pair, tmp_path):
    code, text = check(
        load(pair[1])[0], {"fc.weight": MakesAFolder(tmp_path / "ran")}, pickled=True
    )
    assert code == 2
    assert "It was not run" in text
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", b"\xef\xbb\xbf{}", "in UTF-8 with no BOM"),
        ("config.json", b"[]", "must hold a JSON object"),
        ("model.safetensors", b"version https://git-lfs", "git lfs pull"),
    ],
)
def test_an_unreadable_file_is_named(tool, pair, tmp_path, name, content, message):
    draft = shutil.copytree(pair[1], tmp_path / "draft")
    (draft / name).write_bytes(content)
    code, text = tool("check", "--model", pair[0], "--draft", draft)
    assert code == 2
    assert str(draft / name) in text
    assert message in text


@pytest.mark.parametrize(
    ("method", "tensors", "message"),
    [("eagle3", {"d2t": None}, "d2t is missing"), ("eagle", {}, "This is an EAGLE3 draft")],
)
def test_a_fatal_trap_stops_the_launch(pair, tmp_path, method, tensors, message):
    config, weights = FORMATS["EAGLE"](*load(pair[1]))
    draft = save(tmp_path / "draft", config, changed(weights, tensors))
    with pytest.raises(RuntimeError, match=f"(?s)UnsupportedSetup: .*{message}"):
        run_in_child(create_config, Setup(method=method).arguments(pair[0], draft))


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
SHORT_YARN = {"rope_parameters": YARN | {"factor": 2.0}, "max_position_embeddings": 4096}


@pytest.mark.parametrize(
    ("method", "keys", "message"),
    [
        ("eagle3", {"sliding_window": 64, "use_sliding_window": False}, None),
        ("eagle3", {"rope_parameters": YARN}, None),
        ("eagle3", {"sliding_window": 64}, None),
        ("eagle3", SHORT_YARN, None),
        ("eagle3", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "has 128 positions"),
        ("eagle", {"architectures": ["LlamaForCausalLM"]}, "This is an EAGLE3 draft"),
    ],
)
def test_check_gives_the_launchs_verdict(check, pair, tmp_path, method, keys, message):
    config, weights = load(pair[1])
    code, text = check(config | keys, weights, "--method", method, context=Setup().max_len)
    launch = Setup(method=method).arguments(pair[0], tmp_path / "draft")
    assert code == (1 if message else 0)
    if message:
        assert message in text
    with pytest.raises(RuntimeError, match=message) if message else nullcontext():
        run_in_child(create_config, launch)


@pytest.mark.parametrize(
    ("model_type", "kind"),
    [("jamba", "linear-attention"), ("llava", "multimodal")],
)
def test_a_target_that_our_drafter_does_not_know_is_not_called_a_fit(
    check, pair, tmp_path, model_type, kind
):
    AutoConfig.for_model(model_type).save_pretrained(tmp_path / "target")
    code, text = check(*load(pair[1]), target=tmp_path / "target")
    assert (code, "fits" in text) == (0, False)
    assert re.search(f"does not take .*{kind}.*own loop", text)


def test_an_mtp_layer_is_checked_too(tool, tiny_pair):
    target, _ = tiny_pair(Setup(method="mtp", family="qwen2", kv_heads=1))
    assert tool("check", "--model", target, "--draft", target, "--method", "mtp")[0] == 0
    assert tool("check", "--model", target) == (0, f"This mtp draft fits {target}.\n")
    code, text = tool("check", "--model", target, "--draft", target)
    assert (code, 'use "method": "mtp"' in text) == (1, True)
