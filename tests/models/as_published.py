"""Gives a tiny checkpoint's config the keys of a published one, and no others."""

import json

import torch
from safetensors.torch import load_file, save_file

from tests.models import published

LAYER_IDS = "eagle_aux_hidden_state_layer_ids"
_OTHER_NAMES = {
    "torch_dtype": "dtype",
    "experts_per_token": "num_experts_per_tok",
    "num_experts": "num_local_experts",
    "mm_hidden_size": "hidden_size",
    **{f"vt_{size}": size for size in ("hidden_size", "intermediate_size")},
    **{f"vt_{count}": count for count in ("num_attention_heads", "num_hidden_layers")},
}
# No published config was at hand for the first. The second has layers in an order of its own.
_AS_BUILT = ("glm4_moe/lite", "qwen3_next/own_memory")


def target_as_published(folder, family, variant):
    name = f"{family}/{variant}"
    if name in _AS_BUILT:
        return
    family = "deepseek_v3" if family == "latent_draft" else family
    model = published.BY_FAMILY.get(name) or published.BY_FAMILY[family]
    config = json.loads((folder / "config.json").read_text())
    if model is published.QWEN3_OMNI:  # of which only the text model's keys are all known
        thinker = config["thinker_config"]
        thinker["text_config"] = with_keys_of(published.OMNI_TEXT, thinker["text_config"])
    else:
        # vLLM 0.23 takes every fourth layer of Qwen3-Next for full, whatever the interval says.
        is_listed = name == "mistral/middle" or family == "qwen3_next"
        kinds = {"layer_types": config["layer_types"]} if is_listed else {}
        config = with_keys_of(model, config) | kinds
    (folder / "config.json").write_text(json.dumps(config))


def draft_as_published(folder):
    """Only one of SpecForge's kind, which also stores `t2d`."""
    config = json.loads((folder / "config.json").read_text())
    if config["architectures"] != published.EAGLE3["architectures"]:
        return
    config["eagle_config"] = published.EAGLE3["eagle_config"] | {LAYER_IDS: config[LAYER_IDS]}
    (folder / "config.json").write_text(json.dumps(with_keys_of(published.EAGLE3, config)))
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    ids = weights["d2t"] + torch.arange(len(weights["d2t"]))
    weights["t2d"] = torch.zeros(config["vocab_size"], dtype=torch.bool).index_fill(0, ids, True)
    save_file(weights, folder / "model.safetensors")


def with_keys_of(model, tiny):
    """A key that the tiny config lacks gets the published value, unless that is a size or an id."""
    own = _by_depth(tiny) | {key: None for key in model if key.endswith("_token_id")}
    own |= {key: tiny[other] for key, other in _OTHER_NAMES.items() if other in tiny}
    own |= tiny | (_older_rotary(model, tiny) if "rope_theta" in model else {})
    config = {key: own.get(key, value) for key, value in model.items()}
    for part in ("text_config", "vision_config"):
        if part in model:
            config[part] = with_keys_of(model[part], tiny[part])
    if model is published.KIMI:  # vLLM passes over the encoder's vt_ keys, and reads its own
        text_width = {"text_hidden_size": config["text_config"]["hidden_size"]}
        config["vision_config"] |= tiny["vision_config"] | text_width
    if "head_dim" not in model and "kv_lora_rank" not in model and "head_dim" in tiny:
        config["head_dim"] = tiny["head_dim"]  # tiny heads are wider than their share of a state
    return config


def _by_depth(tiny):
    depth, kinds = tiny.get("num_hidden_layers", 0), tiny.get("layer_types") or []
    dense = tiny.get("first_k_dense_replace", 0)
    return {
        "attn_type_list": [1] * depth,
        "mlp_layer_types": ["dense" if at < dense else "sparse" for at in range(depth)],
        "full_attention_interval": [*kinds, "full_attention"].index("full_attention") + 1,
    }


def _older_rotary(model, tiny):
    """As transformers wrote it before version 5."""
    scaling = dict(tiny["rope_parameters"])
    own = {
        key: scaling.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in scaling
    }
    if scaling == {"rope_type": "default"}:
        return own | {"rope_scaling": None}
    if "type" in (model.get("rope_scaling") or {}):
        scaling["type"] = scaling["rope_type"]
        if "rope_type" not in model["rope_scaling"]:
            del scaling["rope_type"]
    return own | {"rope_scaling": scaling}
