"""Writes the tables of docs/support.md, and the plugin's tested.json, from the tests' engines.

`make support-table` runs it. tests/test_support_table.py holds both files to it.
"""

import json
import re
from pathlib import Path

from ascend_spec.hosts.common.tested import TABLE
from tests.contract.rows import BY_RELEASE
from tests.contract.rows.blocks import DFLASH, NO_WAIT, Blocks, HybridBlocks, SparseBlocks
from tests.contract.rows.dense import MTP, NOTHING
from tests.contract.rows.experts import DEEPSEEK, GLM, MINIMAX, QWEN
from tests.contract.rows.hybrid import Hybrid
from tests.contract.rows.runner_v2 import DECODE_NODES
from tests.contract.rows.sliding import Sliding
from tests.contract.rows.sparse import Sparse
from tests.harness.engine import BLOCK, Setup
from tests.harness.images import WithImages

PAGE = Path(__file__).parents[2] / "docs/support.md"

# For each line of a table, the set-ups of its tiny checkpoints. The first is launched.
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
    "Kimi-K2, K2.5": [Setup(family="deepseek_v3"), WithImages(family="kimi_k25")],
    "Mistral": [Sliding()],
    "gpt-oss": [Sliding(family="gpt_oss")],
    "Qwen3, with a block draft": [Blocks(**DFLASH), Blocks()],
    "Qwen3.5, with a block draft": [HybridBlocks()],
    "GLM-5, with a block draft": [SparseBlocks(**NO_WAIT)],
}
# For each column: what to launch it with, and whether a set-up has it.
FEATURES = {
    "One card": ({}, lambda s: s.tp * s.dp * s.pcp * s.pp == 1),
    "TP": ({"tp": 2}, lambda s: s.tp > 1),
    "DP, EP": ({"dp": 2, "ep": True}, lambda s: s.dp > 1 and s.ep),
    "FlashComm": ({"tp": 2, "ep": True, "ascend": "flashcomm"}, lambda s: s.ascend == "flashcomm"),
    "PCP": ({"pcp": 2}, lambda s: s.pcp > 1),
    "DCP": ({"tp": 2, "dcp": 2, "kv_heads": 1, "interleave": BLOCK}, lambda s: s.dcp > 1),
    "PP": ({"pp": 2}, lambda s: s.pp > 1),
    "Quantised": ({"dtype": "bfloat16"}, lambda s: hasattr(s, "weights")),
    "KV transfer": ({"role": "consumer"}, lambda s: s.role),
}
COLUMNS = {
    release: [name for name in FEATURES if name != absent]
    for release, absent in (("0.23.0", "PP"), ("0.35.0", "FlashComm"))
}
# What config.json calls a tiny target, where that is not the name of its family.
MODEL_TYPES = {
    ("glm4_moe", "lite"): "glm4_moe_lite",
    ("deepseek_v32", "glm"): "glm_moe_dsa",
    ("deepseek_v32", "glm_shared"): "glm_moe_dsa",
    ("qwen3_5", "moe"): "qwen3_5_moe",
    ("qwen3_omni", ""): "qwen3_omni_moe",
}
# The word of a tested cell, and that which it would have with no test.
TESTED = {"CI": "untested", "sweep": "untested"}
TESTED |= {f"host, {word}": "host's loop" for word in TESTED}


def _engines(release):
    """With the words of the tests that CI gives each."""
    from tests.hosts import test_hand_over

    if release == "0.35.0":
        return BY_RELEASE[release] | DECODE_NODES
    nodes = {node.values[0]: _is_in_ci(node) for node in test_hand_over.DECODE_NODES}
    over_mooncake = dict.fromkeys([Sparse(role="consumer"), Hybrid(role="consumer")], NOTHING)
    return BY_RELEASE[release] | nodes | over_mooncake


def _is_in_ci(node):
    marks = {mark.name: mark.args for mark in node.marks}
    return "slow" not in marks and marks.get("brief") != ()


def _model_type(setup):
    return MODEL_TYPES.get((setup.family, setup.variant), setup.family)


def tested_json():
    table = {release: {} for release in COLUMNS}
    for release, columns in COLUMNS.items():
        for setup in _engines(release):
            own = table[release].setdefault(f"{setup.method} {_model_type(setup)}", set())
            own |= {name for name in columns if FEATURES[name][1](setup)}
        # The tiny MiMo is typed as Qwen2, since the published type needs remote code.
        table[release]["mtp mimo"] = table[release]["mtp qwen2"]
    return json.dumps(table, default=sorted, sort_keys=True, indent=1) + "\n"


def coverage(release, model, feature):
    """A key of TESTED, or None. Where both drafters are tested, it is ours that counts."""
    kinds = {(own.method, own.family) for own in MODELS[model]}
    found = {
        "host, " * (release == "0.35.0" and not setup.is_ours_on_v2) + ("CI" if in_ci else "sweep")
        for setup, in_ci in _engines(release).items()
        if (setup.method, setup.family) in kinds and FEATURES[feature][1](setup)
    }
    return next((word for word in TESTED if word in found), None)


def _table_pattern(release):
    return rf"(?s)(### On {release.removesuffix('.0')}\n\n)(\|.*?\|\n)(\n)"


def documented(release):
    """By model, then by column."""
    text = re.search(_table_pattern(release), PAGE.read_text())[2]
    header, _, *lines = (re.split(r" *\| *", line)[1:-1] for line in text.splitlines())
    return {cells[0]: dict(zip(header, cells, strict=True)) for cells in lines}


def page():
    """A cell with no engine keeps its word, which the tests hold to the launch's verdict."""
    text = PAGE.read_text()
    for release, columns in COLUMNS.items():
        lines = [["Target", "Draft", *columns], ["---"] * (2 + len(columns))]
        for model, old in documented(release).items():
            kept = {name: TESTED.get(old[name], old[name]) for name in columns}
            cells = [coverage(release, model, name) or kept[name] for name in columns]
            lines.append([model, old["Draft"], *cells])
        table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        text = re.sub(_table_pattern(release), rf"\g<1>{table}\g<3>", text)
    return text


if __name__ == "__main__":
    TABLE.write_text(tested_json())
    PAGE.write_text(page())
