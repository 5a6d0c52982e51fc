"""Qwen3-VL-MoE, with an EAGLE3 draft."""

from tests.models import qwen3_vl
from tests.models.experts import EXPERTS, change_weights

# The experts' matrices are not square, so that transformers can tell which way round they are.
ROUTING = {
    "num_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 96,
    "norm_topk_prob": True,
}


def build(folder, setup):
    target, draft = qwen3_vl.build(folder, setup, "qwen3_vl_moe", **ROUTING)
    change_weights(target, _inputs_first)
    return target, draft


def _inputs_first(weights):
    """As published."""
    for name, weight in weights.items():
        if ".experts." in name:
            weights[name] = weight.transpose(1, 2).contiguous()
