"""Qwen3-Next with its MTP layer, and what Qwen3.5 shares with it.

The recurrent states fade slowly, so one token too many or too few moves every later logit.
"""

import torch
from transformers import AutoConfig

from ascend_spec.reference import tiny_models
from ascend_spec.reference.tiny_models import WIDTH
from tests.models.experts import EXPERT_WIDTH, EXPERTS, change_weights

# With the MTP layer, these fall into one KV group of attention and two of states.
LAYERS = ["linear_attention", "linear_attention", "full_attention", "linear_attention"]
STATE_GROUPS = 2
# Mooncake counts on the MTP layer sharing its memory with no other, as in the published models.
OWN_MEMORY = [*LAYERS, "full_attention", "full_attention"]
MIXTURE = {
    "num_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": EXPERT_WIDTH,
    "shared_expert_intermediate_size": EXPERT_WIDTH,
}


def sizes(setup):
    """Heads are as large as the published ones. With two KV heads, a state fills 128 keys."""
    layers = OWN_MEMORY if setup.variant == "own_memory" else LAYERS
    return tiny_models._sizes(setup.kv_heads) | {
        "num_hidden_layers": len(layers),
        "layer_types": layers,
        "head_dim": 256,
        "num_attention_heads": 2,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "max_position_embeddings": setup.max_len,
    }


def build(folder, setup):
    torch.manual_seed(0)
    target = folder / "target"
    tiny_models.save_random_model(
        target, AutoConfig.for_model("qwen3_next", **sizes(setup), **MIXTURE)
    )
    change_weights(target, lambda weights: tune(weights, setup, "model."))
    return target, target


def tune(weights, setup, prefix):
    """Adds the MTP layer too."""
    attention = f"{prefix}layers.{LAYERS.index('full_attention')}."
    for name, weight in list(weights.items()):
        if name.startswith(attention):
            shuffled = weight.flatten()[torch.randperm(weight.numel())].view_as(weight)
            weights[name.replace(attention, "mtp.layers.0.")] = shuffled
    for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        weights[f"mtp.{name}.weight"] = 0.1 * torch.randn(WIDTH)
    mixing = [1.5 * torch.eye(WIDTH), tiny_models._random(WIDTH, WIDTH, 0.4)]
    weights["mtp.fc.weight"] = torch.cat(mixing, dim=1)  # carries the token to the head
    for name, weight in weights.items():
        if name.endswith("A_log"):
            weight.copy_(torch.linspace(0.01, 0.1, len(weight)).log())
        elif name.endswith("out_proj.weight"):
            weight.mul_(2.5)
        elif ".experts." in name and "down_proj" in name:  # rounding can flip a route
            weight.mul_(0.3 if setup.dtype == "float32" else 0.03)
        elif "down_proj" in name and "visual" not in name:
            weight.mul_(0.5)
