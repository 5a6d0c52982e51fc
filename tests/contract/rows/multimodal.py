"""Multimodal targets, on text. tests/hosts/test_multimodal.py gives the same engines images."""

from tests.contract.rows.dense import DCP, DEFAULT_MODE, EAGER, NOTHING, SYNC
from tests.harness.images import WithImages

MROPE_DRAFT = WithImages(variant="mrope")
QWEN = {
    MROPE_DRAFT: "steady costs",
    WithImages(**EAGER, **SYNC, family="qwen3_vl_moe"): NOTHING,
    WithImages(variant="mrope", k=2, **DEFAULT_MODE, window=40): NOTHING,
    WithImages(variant="sections", tp=2): NOTHING,
    WithImages(**DCP): NOTHING,
    WithImages(family="qwen3_vl_moe", dtype="bfloat16"): NOTHING,
}

ROWS = QWEN
