"""Qwen3-VL-MoE, with an EAGLE3 draft."""

from tests.models import qwen3_vl
from tests.models.experts import EXPERTS

# The experts' matrices are not square, so that transformers can tell which way round to save them.
ROUTING = {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": 96}


def build(folder, setup):
    return qwen3_vl.build(folder, setup, "qwen3_vl_moe", **ROUTING)
