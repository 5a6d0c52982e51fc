"""Multimodal targets, on text. tests/hosts/test_multimodal.py gives the same engines images."""

from tests.contract.rows.dense import DCP, DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.harness.images import WithImages

EXPERT_PARALLEL = {"dp": 2, "ep": True}
FLASHCOMM = {"tp": 2, "ep": True, "ascend": "flashcomm"}
MROPE_DRAFT = WithImages(variant="mrope")
PCP = WithImages(variant="mrope", pcp=2)

ROWS = {
    MROPE_DRAFT: "steady costs",
    WithImages(variant="mrope", k=2, **DEFAULT_MODE, window=40): NOTHING,
    WithImages(variant="sections", tp=2): NOTHING,
    WithImages(**DCP): NOTHING,
    PCP: NOTHING,
    WithImages(family="qwen3_omni", pcp=2, **EAGER, **SYNC): NOTHING,
    WithImages(family="kimi_k25", pcp=2): NOTHING,
    WithImages(family="qwen3_vl_moe", **EAGER, **SYNC): NOTHING,
    WithImages(family="qwen3_vl_moe", tp=2, dtype="bfloat16"): NOTHING,
    WithImages(family="qwen3_vl_moe", variant="mrope", **EXPERT_PARALLEL): NOTHING,
    WithImages(family="qwen3_vl_moe", variant="mrope", **FLASHCOMM): NOTHING,
    WithImages(family="qwen3_omni", **EAGER): "steady",
    WithImages(family="qwen3_omni", tp=2, ep=True): NOTHING,
    WithImages(family="qwen3_omni", **EXPERT_PARALLEL): NOTHING,
    WithImages(family="kimi_k25", **EAGER): "steady",
    WithImages(family="kimi_k25", **FLASHCOMM, whole_encoders=True): NOTHING,
    WithImages(family="kimi_k25", **DCP): NOTHING,  # vllm-ascend#8297: a GQA draft beside MLA
    WithImages(family="kimi_k25", **EXPERT_PARALLEL): NOTHING,
}
