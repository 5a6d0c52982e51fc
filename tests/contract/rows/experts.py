"""Targets and drafts with experts, and the kinds of parallelism that come with them."""

from tests.contract.rows.dense import DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.harness.engine import Setup

QWEN, MINIMAX = {"family": "qwen3_moe"}, {"family": "minimax_m2"}
GLM = {"method": "mtp", "family": "glm4_moe"}
DEEPSEEK = {"method": "mtp", "family": "deepseek_v3"}
DP = {"dp": 2, "ep": True}
FLASHCOMM = {"tp": 2, "ep": True, "ascend": "flashcomm"}

ROWS = {
    Setup(**family, **layout): NOTHING
    for family in (QWEN, MINIMAX, GLM, DEEPSEEK)
    for layout in ({}, {"tp": 2}, DP, {"pcp": 2})
    if (family, layout) != (DEEPSEEK, {"pcp": 2})  # latent.py has it
}
ROWS |= {
    # On an A3, a decode goes by MC2 and a prompt by all-to-all.
    Setup(**DEEPSEEK, **DP, chip="A3", ascend="lmhead_tp"): "steady costs idle",
    Setup(**GLM, tp=2, ep=True, ascend="shared_expert_dp", **EAGER): "short_prompts",
    Setup(**MINIMAX, **EAGER): "short_prompts",
    Setup(**DEEPSEEK, **DP, **DEFAULT_MODE, chip="A3"): NOTHING,
    Setup(**DEEPSEEK, **FLASHCOMM, **DEFAULT_MODE): NOTHING,
    Setup(**DEEPSEEK, **FLASHCOMM, dp=2): NOTHING,
    Setup(**DEEPSEEK, **DP, **DEFAULT_MODE): NOTHING,
    Setup(**DEEPSEEK, **FLASHCOMM, pcp=2, **EAGER): NOTHING,
    Setup(**GLM, variant="lite"): NOTHING,
    Setup(**GLM, dp=2, **EAGER, **SYNC): NOTHING,
    Setup(**GLM, **DP, eager_draft=True): NOTHING,
    Setup(**GLM, **DP, ascend="lmhead_tp"): NOTHING,
    Setup(**GLM, **FLASHCOMM): NOTHING,
    Setup(**GLM, tp=2, dcp=2, kv_heads=1, **EAGER): NOTHING,
    Setup(**QWEN, **DP, ascend="lmhead_tp", **EAGER): NOTHING,
    Setup(**QWEN, **FLASHCOMM): NOTHING,
    Setup(**MINIMAX, **FLASHCOMM, **EAGER): NOTHING,
    Setup(family="qwen3", tp=2, ascend="flashcomm", **EAGER): NOTHING,
    Setup(method="eagle", tp=2, draft_tp=1): NOTHING,
    Setup(tp=2, draft_tp=1, **EAGER): NOTHING,
}
