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
    for family in (QWEN, MINIMAX, GLM)
    for layout in ({}, {"tp": 2}, DP, {"pcp": 2})
}
ROWS |= {
    Setup(**GLM, **DP, **DEFAULT_MODE): NOTHING,
    Setup(**GLM, dp=2, **EAGER, **SYNC): NOTHING,
    Setup(**GLM, **DP, eager_draft=True): NOTHING,
    Setup(**GLM, **DP, ascend="lmhead_tp"): NOTHING,
    Setup(**QWEN, **DP, ascend="lmhead_tp", **EAGER): NOTHING,
    Setup(**GLM, **FLASHCOMM): NOTHING,
    Setup(**QWEN, **FLASHCOMM): NOTHING,
    Setup(**GLM, tp=2, ep=True, ascend="shared_expert_dp", **EAGER): NOTHING,
    Setup(**DEEPSEEK, **DP): NOTHING,
    Setup(**DEEPSEEK, **DP, **DEFAULT_MODE, chip="A3"): NOTHING,
    Setup(**DEEPSEEK, **FLASHCOMM, **DEFAULT_MODE): NOTHING,
    Setup(**DEEPSEEK, **FLASHCOMM, dp=2): NOTHING,
    Setup(**GLM, variant="lite"): NOTHING,
    Setup(method="eagle", tp=2, draft_tp=1): NOTHING,
}
