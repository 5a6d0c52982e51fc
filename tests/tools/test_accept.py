"""`ascend-spec accept` on an engine of its own. test_guide.py gates a running server."""

import json
from pathlib import Path

import pytest
import torch

from ascend_spec.tools import engines
from tests.tools.conftest import small_engine
from tests.tools.drafts import load, save

pytestmark = pytest.mark.xdist_group("tools")

SIZE = ("--limit", 32, "--max-tokens", 16)
VERSION_1 = Path(__file__).with_name("baseline-version-1.json")


def test_the_gate_from_baseline_to_failure(tool, pair, tmp_path, monkeypatch):
    baseline = tmp_path / "baseline.json"

    def accept(draft, *flags):
        return tool("accept", *small_engine(pair[0], draft), *SIZE, "--baseline", baseline, *flags)

    code, text = accept(pair[1], "--update")
    assert code == 0
    assert "32 prompts are too few to catch a 20% loss: about" in text
    written = baseline.read_bytes()

    config, weights = load(pair[1])
    noise = torch.randn(240, 128, generator=torch.Generator().manual_seed(0))
    weights["lm_head.weight"] += noise
    monkeypatch.setattr(engines, "graph_replays", lambda engine: 0)
    code, result = accept(save(tmp_path / "worse", config, weights), "--json")
    assert code == 1
    assert result["positions"][0]["has_fallen"], result
    assert "no step replayed a draft graph" in result["failures"][-1]

    code, text = accept(pair[1], "--update", "--max-model-len", 40)
    assert code == 2
    assert "built-in prompt 1: 56 tokens and 16 of output exceed the context of 40" in text
    assert baseline.read_bytes() == written


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, ["--model", "org/other"], "written for model = target, but this run has other"),
        ({}, ["-k", 5], "written for k = 3, but this run has 5"),
        ({}, ["--limit", 40], "written for prompts = 32"),
        ({}, ["--temperature", 0.7], "written for temperature = 0.0, but this run has 0.7"),
        ({}, ["--concurrency", 2], "--concurrency needs --url"),
        ({}, ["--limit", 3], "3 prompts are too few"),
        ({}, ["--url", "http://127.0.0.1", "--enforce-eager"], "the server has chosen"),
        ({"version": 3}, [], "has version 3: upgrade"),
        ({"format": "other"}, [], "is not an ascend-spec baseline"),
        ({"groups": [[5, 9, 0, 0]]}, [], "group 0 is not 4 falling counts"),
        ({"graph_replays": "many"}, [], "damaged at graph_replays"),
    ],
)
def test_a_baseline_that_does_not_fit_starts_no_engine(tool, tmp_path, change, flags, message):
    baseline = tmp_path / "baseline.json"
    baseline.write_text(json.dumps(json.loads(VERSION_1.read_text()) | change), encoding="utf-16")
    arguments = ["--model", "absent/target", "--draft", "absent", "--baseline", baseline, *SIZE]
    code, text = tool("accept", *arguments, *flags)
    assert code == 2
    assert message in text
