"""Turns a tiny float checkpoint into one of ModelSlim's format."""

import json

import torch
from safetensors.torch import save_file

from ascend_spec.checkpoint.quantised import DESCRIPTION
from ascend_spec.reference.tiny_models import WIDTH
from tests.models.experts import change_weights

STATIC, DYNAMIC, FOUR_BITS = "W8A8", "W8A8_DYNAMIC", "W4A8_DYNAMIC"
INPUT_SCALE, INPUT_OFFSET = 1 / 32, 5  # inputs have a spread of about 1, so a few are clipped
KEPT_AS_FLOATS = ("kv_b_proj", "eh_proj", "indexer.weights_proj")
ROTATION = "optional/quarot.safetensors"

# The types of attention, of dense and shared MLPs, and of routed experts. Then the group size.
FORMATS = {
    "w8a8": (STATIC, DYNAMIC, DYNAMIC, 0),  # as DeepSeek is published
    "static": (STATIC, STATIC, "FLOAT", 0),
    "dynamic": (DYNAMIC, DYNAMIC, DYNAMIC, 0),
    "w4a8": (STATIC, DYNAMIC, FOUR_BITS, 0),
    "w4a8_groups": (FOUR_BITS, DYNAMIC, FOUR_BITS, 32),
}


def _kind(name, attention, mlp, experts):
    if ".experts." in name:
        return experts
    if not name.endswith(("_proj", "_proj_with_mqa")) or name.endswith(KEPT_AS_FLOATS):
        return "FLOAT"
    return attention if "self_attn" in name else mlp


def eight_bits(weight):
    scale = (weight.abs().amax(1, keepdim=True) / 127).bfloat16().float()
    values = (weight / scale).round().clamp(-127, 127).to(torch.int8)
    return {"weight": values, "weight_scale": scale, "weight_offset": torch.zeros_like(scale)}


def static(weight, bias, dtype):
    own = eight_bits(weight)
    scale = own["weight_scale"][:, 0] * INPUT_SCALE
    return own | {
        "input_scale": torch.tensor([INPUT_SCALE]),
        "input_offset": torch.tensor([float(INPUT_OFFSET)]),
        "deq_scale": scale.view(torch.int32).long() if dtype == "float16" else scale,
        "quant_bias": ((bias / scale).round() - INPUT_OFFSET * own["weight"].sum(1)).int(),
    }


def four_bits(weight, group, sums=1):
    """`sums` is the number of parts of a row that `scale_bias` has: 16 where TP splits the row."""
    groups = weight.view(len(weight), -1, group or weight.shape[1])
    steps = (groups.abs().amax(-1) / 7).bfloat16().float()
    values = (groups / steps[..., None]).round().clamp(-7, 7)
    stood_for = (values * steps[..., None]).view(len(weight), sums, -1)
    low, high = values.to(torch.int8).view(-1, 2, weight.shape[1]).unbind(1)
    scale = torch.full((len(weight), 1), 2.0**-6) if group else steps
    own = {"weight": low & 15 | high << 4, "weight_scale": scale, "weight_offset": 0 * scale}
    if group:
        own |= {"weight_scale_second": steps / scale, "weight_offset_second": 0 * steps}
    return own | {"scale_bias": 8 * stood_for.sum(-1)}


def quantise(folder, name, dtype="bfloat16", norm_biases=False, **settings):
    *kinds, group = FORMATS[name]
    description = {"version": "1.0.0", "group_size": group, **settings}

    def change(weights):
        for key in [key for key in weights if norm_biases and key.endswith("norm.weight")]:
            feeds_static = key.endswith(("input_layernorm.weight", "q_a_layernorm.weight"))
            bias = 0.2 * feeds_static * torch.randn_like(weights[key])
            weights[key.replace(".weight", ".bias")] = bias  # the host wants all norms' or none
        description.update(dict.fromkeys(weights, "FLOAT"))
        for linear in [key.removesuffix(".weight") for key in weights if key.endswith(".weight")]:
            kind, weight = _kind(linear, *kinds), weights[f"{linear}.weight"]
            if kind == STATIC:
                parts = static(weight, weights.get(f"{linear}.bias", 0), dtype)
            elif kind == FOUR_BITS:
                parts = four_bits(
                    weight, group, 16 if linear.endswith(("down_proj", "o_proj", "w2")) else 1
                )
            else:
                parts = eight_bits(weight) if kind == DYNAMIC else {}
            for part, tensor in parts.items():
                weights[f"{linear}.{part}"], description[f"{linear}.{part}"] = tensor, kind

    change_weights(folder, change)
    (folder / DESCRIPTION).write_text(json.dumps(description))


def rotate(folder):
    """QuaRot, for a model with Qwen3's layers. Returns the settings that name the rotation."""
    rotation = torch.linalg.qr(torch.randn(WIDTH, WIDTH)).Q.contiguous()

    def norm_before(name):
        layer, _, part = name.partition(".self_attn" if "self_attn" in name else ".mlp")
        own = "input_layernorm" if "self_attn" in name else "post_attention_layernorm"
        return f"{layer}.{own}.weight" if part else "model.norm.weight"

    def change(weights):
        norms = set()
        for name, weight in weights.items():
            if name.endswith(("o_proj.weight", "down_proj.weight")):
                weight.copy_(rotation.T @ weight)
            elif "embed_tokens" in name:
                weight.copy_(weight @ rotation)
            elif weight.ndim == 2:  # a norm commutes with the rotation only without its weights
                norms.add(norm_before(name))
                weight.copy_(weight * weights[norm_before(name)] @ rotation)
        for name in norms:
            weights[name].fill_(1)

    change_weights(folder, change)
    (folder / ROTATION).parent.mkdir()
    save_file({"global_rotation": rotation}, folder / ROTATION)
    return {"optional": {"quarot": {"rotation_map": {"global_rotation": ROTATION}}}}
