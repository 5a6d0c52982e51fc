"""Under --like-hardware, every draft equals the dense reference's."""

import json
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.emulated, pytest.mark.usefixtures("like_hardware")]
slow = pytest.mark.slow

DEFAULT_MODE, DECODE_ONLY = [], ["--compilation-config.cudagraph_mode", "FULL_DECODE_ONLY"]
PCP = ["--prefill-context-parallel-size", "2"]


def compare(target, draft, *flags):
    command = [
        *(sys.executable, "-m", "ascend_spec", "compare", "--against", "reference", "--json"),
        *("--model", target, "--draft", draft, "--limit", "3", "--max-tokens", "16"),
        *("--max-model-len", "512", "--max-num-seqs", "2", "--max-num-batched-tokens", "64"),
        *("--kv-cache-memory-bytes", str(2**26), *flags),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert report["graph_replays"] > 0
    assert report["compared_drafts"] > 0
    return report


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(DEFAULT_MODE + PCP, id="default_mode+pcp"),
        pytest.param(DEFAULT_MODE, id="default_mode", marks=slow),
        pytest.param(DECODE_ONLY + PCP, id="decode_only+pcp", marks=slow),
        pytest.param(DECODE_ONLY, id="decode_only", marks=slow),
    ],
)
def test_drafts_equal_the_reference(pair, flags):
    report = compare(*pair(), "--dtype", "float32", *flags)
    assert report["equal_outputs"] == report["prompts"]
    assert report["equal_drafts"] == report["compared_drafts"]


@slow
@pytest.mark.parametrize("flags", [DEFAULT_MODE, DECODE_ONLY], ids=["default_mode", "decode_only"])
def test_qwen3_in_bfloat16_where_the_host_fuses_its_norms_with_the_rotation(pair, flags):
    assert compare(*pair(family="qwen3"), "--dtype", "bfloat16", *flags)["holds"]
