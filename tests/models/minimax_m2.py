"""MiniMax-M2, with an EAGLE3 draft."""

from ascend_spec.reference.tiny_models import HEAD
from tests.models.experts import EXPERT_WIDTH, EXPERTS, build_pair


def build(folder, setup):
    rotary = {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.5}
    sizes = {"num_local_experts": EXPERTS, "intermediate_size": EXPERT_WIDTH}
    written = {"rotary_dim": HEAD // 2, "scoring_func": "sigmoid", "use_routing_bias": True}
    return build_pair(folder, setup, "minimax_m2", sizes | {"rope_parameters": rotary}, written)
