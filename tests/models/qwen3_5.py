"""Qwen3.5 with its MTP layer and an image encoder. The variant "moe" has experts."""

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.models import qwen3_next, qwen3_vl
from tests.models.experts import change_weights

ROTARY = qwen3_vl.ROTARY | {
    "partial_rotary_factor": 0.25,
    "mrope_section": [11, 11, 10],
    "mrope_interleaved": True,
}


def build(folder, setup):
    torch.manual_seed(0)
    target, has_experts = folder / "target", setup.variant == "moe"
    text = qwen3_next.sizes(setup) | (qwen3_next.MIXTURE if has_experts else {})
    text |= {
        "vocab_size": qwen3_vl.VIDEO + 1,
        "rope_parameters": ROTARY,
        "mtp_num_hidden_layers": 1,
    }
    text["mamba_ssm_dtype"] = "float32"  # as published. In bfloat16, a block then has 256 tokens
    config = AutoConfig.for_model(
        "qwen3_5_moe" if has_experts else "qwen3_5",
        text_config=text,
        vision_config=qwen3_vl.ENCODER | {"depth": 1, "deepstack_visual_indexes": []},
        **qwen3_vl.TOKEN_IDS,
    )
    model = AutoModelForImageTextToText.from_config(config)
    qwen3_vl.randomize(model, setup)
    qwen3_vl.save_processor(target)
    model.save_pretrained(target, save_original_format=False)
    change_weights(target, lambda weights: qwen3_next.tune(weights, setup, "model.language_model."))
    if has_experts:
        change_weights(target, _store_the_drafts_experts_apart)
    return target, target


def _store_the_drafts_experts_apart(weights):
    """As published. The target's lie in two tensors."""
    prefix = "mtp.layers.0.mlp.experts"
    gates, ups = weights.pop(f"{prefix}.gate_up_proj").chunk(2, dim=1)
    for name, stacked in {
        "gate": gates,
        "up": ups,
        "down": weights.pop(f"{prefix}.down_proj"),
    }.items():
        weights.update(
            {f"{prefix}.{at}.{name}_proj.weight": own.clone() for at, own in enumerate(stacked)}
        )
