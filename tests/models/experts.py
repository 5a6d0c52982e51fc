"""What the tiny mixture-of-experts checkpoints share."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from ascend_spec.reference import tiny_models
from ascend_spec.reference.tiny_models import WIDTH

DEPTH, EXPERTS, EXPERT_WIDTH = 3, 8, 64

# The routing of DeepSeek and GLM. The gating op needs more than two experts a group.
GROUPED_ROUTING = {
    "n_routed_experts": EXPERTS,
    "moe_intermediate_size": EXPERT_WIDTH,
    "n_shared_experts": 1,
    "n_group": 2,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 1,
}


def change_config(folder, **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: own for key, own in config.items() if own is not ...}))


def change_weights(folder, change):
    path = folder / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    change(weights)
    save_file(weights, path, metadata={"format": "pt"})


def build_pair(folder, setup, model_type, sizes, written=None):
    """`written` goes into config.json as published models have it. `...` removes a key."""
    torch.manual_seed(0)
    target, has_mtp = folder / "target", setup.method == "mtp"
    own = {"num_hidden_layers": DEPTH + has_mtp, "max_position_embeddings": setup.max_len}
    sizes = tiny_models._sizes(setup.kv_heads) | own | {"num_experts_per_tok": 2} | sizes
    config = AutoConfig.for_model(model_type, **{k: v for k, v in sizes.items() if v is not ...})
    head = tiny_models.save_random_model(target, config)
    change_config(target, **(written or {}))
    change_weights(target, lambda weights: _tune_experts(weights, setup))
    if has_mtp:
        change_weights(target, _turn_last_layer_into_mtp)
        change_config(target, num_hidden_layers=DEPTH, num_nextn_predict_layers=1)
        return target, target
    tiny_models._save_eagle3(folder / "draft", head, setup.kv_heads, keen=False)
    return target, folder / "draft"


def _tune_experts(weights, setup):
    """Rounding can flip a route. In half precision the routed experts are weak, so that it hardly
    shows."""
    for name, weight in weights.items():
        if "e_score_correction_bias" in name:
            weight.normal_(std=0.1)
        elif ".experts." in name and name.endswith(("down_proj.weight", "w2.weight")):
            weight.mul_(0.3 if setup.dtype == "float32" else 0.03)
        elif "shared_experts.down_proj" in name:
            weight.mul_(0.7)


def _turn_last_layer_into_mtp(weights):
    """The identity carries the token to the head, so the draft is right often enough."""
    own = {f"{name}.weight": 1 + 0.1 * torch.randn(WIDTH) for name in ("enorm", "hnorm")}
    own["shared_head.norm.weight"] = 1 + 0.1 * torch.randn(WIDTH)
    mixing = [1.5 * torch.eye(WIDTH), tiny_models._random(WIDTH, WIDTH, 0.4)]
    own["eh_proj.weight"] = torch.cat(mixing, dim=1)
    own["embed_tokens.weight"] = weights["model.embed_tokens.weight"].clone()
    own["shared_head.head.weight"] = weights["lm_head.weight"].clone()
    weights.update({f"model.layers.{DEPTH}.{name}": weight for name, weight in own.items()})
