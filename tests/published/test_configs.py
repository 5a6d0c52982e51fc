"""`check` takes each family's published config, and the tiny checkpoints have the same keys."""

import json
import math
import struct
from pathlib import Path

import pytest

from ascend_spec.checkpoint.files import read_config
from ascend_spec.checkpoint.names import INDEX
from ascend_spec.checkpoint.quantised import DESCRIPTION
from ascend_spec.reference.tiny_models import _save_tokenizer
from tests.harness.engine import RUNNER_V2, Setup
from tests.models import kimi_k25, published
from tests.tools.conftest import tool  # noqa: F401  (a fixture)

# ruff: noqa: F811

MTP_TENSORS = {
    "mimo": "model.mtp_layers.0.input_proj.weight",
    **dict.fromkeys(("qwen3_next", "qwen3_5", "qwen3_5_moe"), "mtp.fc.weight"),
    **dict.fromkeys(("deepseek_v3", "deepseek_v32"), "model.layers.61.eh_proj.weight"),
    "glm4_moe": "model.layers.92.eh_proj.weight",
    "glm_moe_dsa": "model.layers.78.eh_proj.weight",
}
EMBEDDING = "model.embed_tokens.weight"
# MiMo's config is a class of its checkpoint's own.
MIMO_CONFIG = "from transformers import Qwen2Config\nclass Own(Qwen2Config):\n  model_type = 'mimo'"
INDEX_CACHE = ("--hf-overrides", '{"use_index_cache": true, "index_topk_freq": 4}')


def text_of(config):
    whole = config.get("thinker_config", config)
    return whole.get("text_config", whole)


def save_shapes(path, shapes):
    """A safetensors file of bfloat16 zeros, which take no room on the disk."""
    sizes = [2 * math.prod(shape) for shape in shapes.values()]
    header = {
        name: {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [sum(sizes[:i]), sum(sizes[: i + 1])],
        }
        for i, (name, shape) in enumerate(shapes.items())
    }
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    with path.open("ab") as file:
        file.truncate(file.tell() + sum(sizes))


def save_target(folder, config, names=()):
    folder.mkdir()
    _save_tokenizer(folder)
    if config is published.MIMO:
        (folder / "own.py").write_text(MIMO_CONFIG)
        config = config | {"auto_map": {"AutoConfig": "own.Own"}}
    if config is published.KIMI:
        kimi_k25.save_processor(folder)
    (folder / "config.json").write_text(json.dumps(config))
    if names:
        save_shapes(folder / "model.safetensors", dict.fromkeys(names, (1, 1)))
    return folder


def save_draft(folder, target):
    """The published draft's keys, with that target's width and its whole vocabulary."""
    width, vocab = target["hidden_size"], target["vocab_size"]
    config = published.EAGLE3 | {"hidden_size": width, "vocab_size": vocab}
    del config["eagle_config"], config["draft_vocab_size"]
    inner, queries, keys = config["intermediate_size"], 64 * 128, 4 * 128
    layer = dict.fromkeys(("input_layernorm", "hidden_norm", "post_attention_layernorm"), (width,))
    layer |= {"self_attn.q_proj": (queries, 2 * width), "self_attn.o_proj": (width, queries)}
    layer |= {f"self_attn.{name}_proj": (keys, 2 * width) for name in "kv"}
    layer |= {f"mlp.{name}_proj": (inner, width) for name in ("gate", "up")}
    layer["mlp.down_proj"] = (width, inner)
    shapes = {f"midlayer.{name}": shape for name, shape in layer.items()}
    shapes |= {"fc": (width, 3 * width), "norm": (width,), "lm_head": (vocab, width)}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_shapes(folder / "model.safetensors", {f"{name}.weight": s for name, s in shapes.items()})
    return folder


def fatal_findings(tool, *arguments):
    code, report = tool("check", *arguments, "--json")
    assert code != 2, report
    fatal = [each["message"] for each in report["findings"] if each["level"] == "fatal"]
    assert code == bool(fatal)
    return fatal


def launch(target, speculation, *flags):
    speculation = json.dumps(speculation | {"num_speculative_tokens": 3})
    return ["vllm", "serve", target, "--speculative-config", speculation, *flags]


@pytest.mark.parametrize("family", published.BY_FAMILY)
def test_a_published_model_is_served(tool, tmp_path, family):
    config = published.BY_FAMILY[family]
    mtp = MTP_TENSORS.get(config["model_type"])
    target = save_target(tmp_path / "target", config, [mtp] if mtp else [])
    draft = target if mtp else save_draft(tmp_path / "draft", text_of(config))
    speculation = {"method": "mtp"} if mtp else {"method": "eagle3", "model": str(draft)}
    pair = ("--model", target, "--draft", draft, "--method", speculation["method"])
    assert fatal_findings(tool, *pair) == []
    flags = ["--trust-remote-code", *INDEX_CACHE * (config is published.GLM5)]
    code, report = tool("check", *launch(target, speculation, *flags), "--json")
    is_the_hosts = RUNNER_V2 and "index_topk" in config
    assert (code, report["drafter"]) == (0, "host" if is_the_hosts else "ours"), report


RECIPES = {  # by the comment above each in docs/support.md
    "Llama, Qwen3, Mistral": "llama qwen3 mistral",
    "MiMo": "qwen2",
    "Qwen3.5, dense": "qwen3_5",
    "Qwen3-VL, dense": "qwen3_vl",
    "Qwen3-MoE, MiniMax-M2, gpt-oss, Qwen3-Omni, Qwen3-VL with experts": (
        "qwen3_moe minimax_m2 gpt_oss qwen3_omni qwen3_vl_moe"
    ),
    "Kimi-K2, K2.5": "kimi_k25",
    "DeepSeek-V3, R1, V3.1, GLM-4.5 to 4.7, Qwen3-Next, Qwen3.5 with experts": (
        "deepseek_v3 glm4_moe qwen3_next qwen3_5/moe"
    ),
    "DeepSeek-V3, R1, V3.1, with long prompts": "deepseek_v3",
    "DeepSeek-V3.2, GLM-5": "deepseek_v32 deepseek_v32/glm",
}


@pytest.mark.skipif(RUNNER_V2, reason="the recipes are for 0.23")
@pytest.mark.parametrize(
    ("heading", "family"), [(key, family) for key, own in RECIPES.items() for family in own.split()]
)
def test_a_recipe_of_the_manual_is_served(tool, tmp_path, monkeypatch, heading, family):
    page = (Path(__file__).parents[2] / "docs/support.md").read_text().partition("## Recipes")[2]
    variables, *recipes = page.split("```")[1].removeprefix("sh").split("\n# ")
    by_heading = dict(recipe.split("\n", 1) for recipe in recipes)
    assert by_heading.keys() == RECIPES.keys()
    config = published.BY_FAMILY[family]
    mtp = MTP_TENSORS.get(config["model_type"])
    target = save_target(tmp_path / "target", config, [mtp] if mtp else [])
    draft = target if mtp else save_draft(tmp_path / "draft", text_of(config))
    script = (variables + by_heading[heading]).replace("TARGET", str(target))
    code, report = tool("check", script.replace("DRAFT", str(draft)), "--json")
    assert (code, report["drafter"]) == (0, "ours"), report


@pytest.mark.parametrize("family", published.BY_FAMILY)
def test_a_tiny_config_has_the_published_keys(tiny_pair, family):
    config, (name, _, variant) = published.BY_FAMILY[family], family.partition("/")
    method = "mtp" if config["model_type"] in MTP_TENSORS else "eagle3"
    setup = Setup(family=name, variant=variant, method=method, kv_heads=1 if name == "qwen2" else 2)
    target, draft = map(read_config, tiny_pair(setup))
    tiny = {"head_dim", *["layer_types"] * (name == "qwen3_next")}  # see as_published.py
    assert text_of(target).keys() | tiny == text_of(config).keys() | tiny
    assert method == "mtp" or draft.keys() == published.EAGLE3.keys()


def only_a_description(folder):
    (folder / DESCRIPTION).write_text(json.dumps({"version": "1.0.0", EMBEDDING: "FLOAT"}))


def only_an_index(folder):
    (folder / INDEX).write_text(json.dumps({"weight_map": {EMBEDDING: "absent.safetensors"}}))


def only_shards(folder):
    save_shapes(folder / "quant_model_weights-1.safetensors", {EMBEDDING: (1, 1)})


def an_index_of_the_original(folder):
    save_shapes(folder / "one.safetensors", {EMBEDDING: (1, 1)})
    listed = dict.fromkeys((EMBEDDING, *MTP_TENSORS.values()), "one.safetensors")
    (folder / INDEX).write_text(json.dumps({"weight_map": listed}))


def a_shard_that_the_index_lacks(folder):
    """vLLM would not load it."""
    save_shapes(folder / "one.safetensors", {EMBEDDING: (1, 1)})
    save_shapes(folder / "mtp.safetensors", dict.fromkeys(MTP_TENSORS.values(), (1, 1)))
    (folder / INDEX).write_text(json.dumps({"weight_map": {EMBEDDING: "one.safetensors"}}))


@pytest.mark.parametrize("family", ["deepseek_v3", "glm4_moe", "qwen3_5/moe", "qwen2"])
@pytest.mark.parametrize(
    "save",
    [
        *(only_a_description, only_an_index, only_shards),
        *(an_index_of_the_original, a_shard_that_the_index_lacks),
    ],
)
def test_a_copy_without_the_mtp_layer_is_refused(tool, tmp_path, family, save):
    target = save_target(tmp_path / "target", published.BY_FAMILY[family])
    save(target)
    is_launch = (family, save) == ("deepseek_v3", only_a_description)
    arguments = launch(target, {"method": "mtp"}) if is_launch else ("--model", target)
    (fatal,) = fatal_findings(tool, *arguments)
    assert "has no tensor of the MTP layer" in fatal
