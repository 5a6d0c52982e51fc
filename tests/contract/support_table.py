"""The lines of the table in docs/support.md, for the tests of both hosts."""

import re
from pathlib import Path

from tests.contract.rows.dense import MTP
from tests.contract.rows.experts import DEEPSEEK, GLM, MINIMAX, QWEN
from tests.contract.rows.hybrid import Hybrid
from tests.contract.rows.sliding import Sliding
from tests.contract.rows.sparse import Sparse
from tests.harness.engine import Setup
from tests.harness.images import WithImages

PAGE = Path(__file__).parents[2] / "docs/support.md"

# For each line of the table, the set-ups of its tiny checkpoints. The first is launched.
MODELS = {
    "Llama, Qwen3": [Setup(), Setup(family="qwen3"), Setup(method="eagle")],
    "MiMo": [Setup(**MTP)],
    "Qwen3-MoE": [Setup(**QWEN)],
    "MiniMax-M2": [Setup(**MINIMAX)],
    "DeepSeek-V3, R1, V3.1": [Setup(**DEEPSEEK)],
    "GLM-4.5 to 4.7": [Setup(**GLM)],
    "DeepSeek-V3.2, GLM-5": [Sparse()],
    "Qwen3-Next": [Hybrid()],
    "Qwen3.5": [Hybrid(family="qwen3_5", variant="moe", images=True)],
    "Qwen3-VL": [WithImages(family="qwen3_vl_moe"), WithImages()],
    "Qwen3-Omni": [WithImages(family="qwen3_omni")],
    "Kimi-K2, K2.5": [WithImages(family="kimi_k25"), Setup(family="deepseek_v3")],
    "Mistral": [Sliding()],
    "gpt-oss": [Sliding(family="gpt_oss")],
}


def documented(model):
    lines = [re.split(r" *\| *", line)[1:-1] for line in PAGE.read_text().splitlines()]
    header = next(cells for cells in lines if cells[:1] == ["Target"])
    own = next(cells for cells in lines if cells[:1] == [model])
    return dict(zip(header, own, strict=True))


def refusal(arguments):
    from vllm import EngineArgs

    try:
        EngineArgs(**arguments).create_engine_config()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""
