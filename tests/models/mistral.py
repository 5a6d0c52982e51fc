"""Mistral-style targets. Every layer slides, or in the variant "middle" only the second."""

import torch
from transformers import AutoConfig

from ascend_spec.reference import tiny_models
from tests.models.experts import change_config

WINDOW = 16
KINDS = ["full_attention", "sliding_attention", "full_attention"]


def build(folder, setup):
    torch.manual_seed(0)
    target, draft, mixed = folder / "target", folder / "draft", setup.variant == "middle"
    sizes = tiny_models._sizes(setup.kv_heads) | ({"layer_types": KINDS} if mixed else {})
    sizes |= {"num_hidden_layers": 3, "max_position_embeddings": setup.max_len}
    config = AutoConfig.for_model(
        "ministral" if mixed else "mistral", sliding_window=WINDOW, **sizes
    )
    head = tiny_models.save_random_model(target, config)
    change_config(target, architectures=["MistralForCausalLM"])
    if setup.method == "eagle":
        tiny_models._save_eagle(draft, setup.kv_heads)
    else:
        tiny_models._save_eagle3(draft, head, setup.kv_heads, keen=False)
    return target, draft
