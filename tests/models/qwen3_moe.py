"""Qwen3-MoE, with an EAGLE3 draft."""

from tests.models.experts import EXPERT_WIDTH, EXPERTS, build_pair


def build(folder, setup):
    sizes = {"num_experts": EXPERTS, "moe_intermediate_size": EXPERT_WIDTH, "norm_topk_prob": True}
    written = {"num_experts": EXPERTS, "num_local_experts": ...}
    return build_pair(folder, setup, "qwen3_moe", sizes, written)
