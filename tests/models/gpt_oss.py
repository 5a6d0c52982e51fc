"""gpt-oss: sliding and full layers by turns, all with sinks and experts. Its weights are floats."""

import torch
from transformers import AutoConfig

from ascend_spec.reference import tiny_models
from tests.models.experts import EXPERT_WIDTH, EXPERTS, change_weights
from tests.models.mistral import WINDOW

YARN = {"rope_type": "yarn", "rope_theta": 150000.0, "beta_fast": 32.0, "beta_slow": 1.0}


def build(folder, setup):
    torch.manual_seed(0)
    target, draft = folder / "target", folder / "draft"
    rotary = {"factor": 3.0, "original_max_position_embeddings": setup.span, "truncate": False}
    sizes = tiny_models._sizes(setup.kv_heads) | {
        "num_hidden_layers": 6,  # with fewer, vLLM makes more than two KV groups
        "intermediate_size": EXPERT_WIDTH,
        "num_local_experts": EXPERTS,
        "num_experts_per_tok": 2,
        "sliding_window": WINDOW,
        "max_position_embeddings": setup.max_len,
        "rope_parameters": YARN | rotary,
    }
    head = tiny_models.save_random_model(target, AutoConfig.for_model("gpt_oss", **sizes))
    change_weights(target, lambda weights: _tune(weights, setup))
    tiny_models._save_eagle3(draft, head, setup.kv_heads, keen=False)
    return target, draft


def _tune(weights, setup):
    """In half precision the experts are weak, so that a route that rounding flips hardly shows."""
    for name, weight in weights.items():
        if name.endswith("sinks"):
            weight.normal_(mean=1)
        elif "experts.down_proj" in name:
            weight.mul_(0.6 if setup.dtype == "float32" else 0.03)
        elif name.endswith("o_proj.weight"):
            weight.mul_(0.8)
