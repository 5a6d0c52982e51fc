"""`ascend-spec bench --by-category`, and the other tools with the option `lookup`."""

import json
from pathlib import Path

import pytest

from ascend_spec.observe.runs import Prompt
from ascend_spec.tools.bench.categories import first_of_each_category
from ascend_spec.tools.bench.category_results import Answer, CategoryResults
from tests.tools.conftest import small_engine
from tests.tools.drafts import load, save

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group("tools")]

LOOKUP = ("--additional-config", '{"ascend_spec": {"lookup": true}}')


def test_the_categories_take_turns():
    prompts = [Prompt([], str(n), category=name) for n, name in enumerate("aaabcc")]
    assert [prompt.place for prompt in first_of_each_category(prompts, 2)] == list("03415")


def test_the_figures_by_hand():
    results = CategoryResults("emulated")
    results.add(3, "qa", {"stock": Answer(10, 10, 2), "ours": Answer(10, 5, 1)})
    results.add(3, "", {"stock": Answer(30, 10, 8), "ours": Answer(30, 10, 1)})
    results.add(3, "qa", {"stock": Answer(0, 0, 0), "ours": Answer(0, 0, 0)})
    (case,) = results.data()["by_category"]
    assert case["categories"]["qa"] == {"prompts": 1, "acceptance_length": {"stock": 1, "ours": 2}}
    ours = case["speed"]["ours"]
    assert (ours["over_stock"], ours["per_prompt"]) == pytest.approx((5, 4))
    assert ours["interval"] == pytest.approx([4 / 2**12.706, 4 * 2**12.706], rel=1e-3)
    words = " ".join(results.text(Path("p.svg")).split())
    assert "(none) 1 3.000 3.000 (all) 2 2.000 2.667" in words
    assert "only one token: 1" in words


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--by-category", "--batches", 4), "--batches does not go with --by-category"),
        (("--by-category", "--earlier", "x.json"), "--earlier does not go with --by-category"),
        (("--top-p", 0.6), "--top-p needs a --temperature"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(tool, flags, message):
    code, printed = tool("bench", "--model", "m", "--draft", "d", *flags)
    assert code == 2
    assert message in printed


@pytest.mark.slow
def test_every_contender_answers_every_category(tool, pair, tmp_path):
    config, weights = load(pair[1])
    config["max_position_embeddings"] = 384  # or stock runs off the end of its rotary table
    engine = small_engine(pair[0], save(tmp_path / "draft", config, weights))
    records = [{"category": "ab"[n % 2], "prompt": f"Prompt {n} " * 3} for n in range(6)]
    (prompts := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, records)))
    work = ("--prompts", prompts, "-k", 3, "--repeats", 2, "--plot", tmp_path / "p.svg")
    code, result = tool("bench", "--by-category", *engine, *work, *LOOKUP, "--json")
    (case,) = result["by_category"]
    assert (code, [own["prompts"] for own in case["categories"].values()]) == (0, [2, 2])
    assert list(case["speed"]) == ["stock", "ours"]
    for answer in case["answers"]:
        assert len({answer[name]["tokens"] for name in case["speed"]}) == 1


@pytest.mark.slow
def test_compare_and_accept(tool, pair, tmp_path):
    work = (*small_engine(*pair), *LOOKUP, "--limit", 32, "--max-tokens", 16, "--json")
    code, result = tool("compare", *work, "--against", "reference")
    assert (code, result["equal_drafts"]) == (0, result["compared_drafts"])
    code, result = tool("accept", *work, "--baseline", tmp_path / "baseline.json", "--update")
    assert code == 0
    assert result["graph_replays"] > 0
