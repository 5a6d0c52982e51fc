"""`ascend-spec compare` passes a sound engine, and names the place of each classic fault."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from ascend_spec.observe.comparison import Comparison, Side
from ascend_spec.observe.runs import Choice, Completion, DraftRow, Launch, Prompt, Trace
from ascend_spec.observe.tolerance import Tolerance
from ascend_spec.reference.tiny_models import build_pair
from ascend_spec.tools import engines
from ascend_spec.tools.compare import command as compare
from ascend_spec.tools.compare.report import render_report
from tests.harness.workloads import prompt
from tests.tools.conftest import small_engine
from tests.tools.drafts import as_speculators, load, save

pytestmark = pytest.mark.xdist_group("tools")

FLOAT32, BFLOAT16 = Tolerance("float32", 6), Tolerance("bfloat16", 6)

SIZE = ("--limit", 3, "--max-tokens", 12, "--max-num-seqs", 4)


@pytest.mark.emulated
def test_each_classic_fault_is_named(pair):
    flags = tuple(map(str, [*small_engine(*pair)[4:], "--max-num-seqs", 4]))
    launch = Launch(*map(str, pair), flags=flags, observer="tests.tools.faulty_tracer.FaultyTracer")
    prompts = [prompt(length) for length in (9, 20, 31)]
    with engines.started(replace(launch, eager=True)) as engine:
        eager = compare.record(engine, "eager", prompts, max_tokens=8)

    def first_difference(engine, *fault):
        engine.call("ask_workers", "sabotage", *fault)
        graph = compare.record(engine, "graph", prompts, max_tokens=8)
        engine.call("ask_workers", "repair")
        first = Comparison(prompts, graph, eager, FLOAT32).agreement().differences[0]
        assert (first.step, first.near_tie) == (1, False)
        return first.request, first.position, first.field, first.theirs

    with engines.started(launch) as engine:
        clean = Comparison(prompts, compare.record(engine, "graph", prompts, 8), eager, FLOAT32)
        assert clean.agreement().differences == []
        assert clean.agreement().equal_drafts > 20
        assert first_difference(engine, "rewrite_block_table", 1) == (0, 1, "block_table[0]", 0)
        assert first_difference(engine, "rebind", "rejected") == (0, 0, "input_ids[0]", 13)
        assert first_difference(engine, "stale_padding", 2) == (None, 2, "slots[3]", -1)


def test_graph_against_eager_with_a_report(tool, pair, tmp_path):
    hostile = "<script>alert(1)</script> & 你好"
    (tmp_path / "p.jsonl").write_text(
        "\n".join(json.dumps({"prompt": hostile * n}) for n in (1, 2, 3))
    )
    files = ("--prompts", tmp_path / "p.jsonl", "--report", tmp_path / "r.html")
    code, text = tool("compare", *small_engine(*pair), *SIZE, *files)
    assert code == 0
    assert "Device: " in text
    assert text.endswith("No fault.\n")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; &amp; 你好" in page
    assert "<script" not in page
    assert page.count("<svg") == 2


def test_keys_that_the_host_drops_are_honoured_as_in_the_reference(tool, pair, tmp_path):
    keys = dict.fromkeys(("norm_output", "fc_norm", "norm_before_residual"), True)
    config, weights = as_speculators(*load(pair[1]), **keys)
    weights |= {f"fc_norm.{index}.weight": torch.full((128,), 1.0 + index) for index in range(3)}
    arguments = small_engine(pair[0], save(tmp_path / "draft", config, weights))
    code, result = tool("compare", *arguments, *SIZE, "--against", "reference", "--json")
    assert (code, result["first_fault"]) == (0, None)
    assert result["compared_drafts"] > 30
    assert result["graph_replays"] > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--no-such-flag"], "unrecognized arguments: --no-such-flag"),
        (["--enforce-eager"], "These flags rule out a draft graph"),
        (["--speculative-config", '{"num_speculative_tokens": 2}'], "with -k"),
        (["-k", 16], "more than 15 drafts a step"),
        (["--report", "absent/r.html"], "its folder is missing"),
    ],
)
def test_it_says_why_it_cannot_run(tool, pair, flags, message):
    code, text = tool("compare", *small_engine(*pair), *flags)
    assert code == 2
    assert message in text


def side(name, token, margin, logits=(0, 1, 2)):
    choices, rows = [Choice(3.0, 1), Choice(margin, 1)], [np.zeros(3), np.array(logits)]
    row = DraftRow(4, 0, 0, 2, 1, 0, 4, [7, token], choices, rows, [{}, {}])
    trace = Trace([row], outputs={0: [Choice(9, 1)] * 3})
    return Side(name, [Completion([1, 2, 3], "", [(3, 1)])], trace)


@pytest.mark.parametrize(
    ("logits", "sound"),
    [((0, 1.05, 2), True), ((7, 8, 9), True), ((0, 1.3, 2), False), ((0, np.nan, 2), False)],
)
def test_logits_are_judged_though_the_ids_are_equal(logits, sound):
    sides = [side("ours", 8, 1.0, logits), side("eager", 8, 1.0)]
    found = Comparison([[5, 6]], *sides, BFLOAT16).agreement()
    assert [fault.field for fault in found.faults] == ([] if sound else ["a draft logit"])
    json.dumps(asdict(found), allow_nan=False)


@pytest.mark.parametrize(
    ("dtype", "margin", "near_tie"),
    [("bfloat16", 0.04, True), ("bfloat16", 0.25, False), ("float32", 0.001, False)],
)
def test_the_margin_tells_a_near_tie_from_a_fault(dtype, margin, near_tie):
    sides = [side("ours", 8, 0.0), side("eager", 9, margin)]
    (found,) = Comparison([[5, 6]], *sides, Tolerance(dtype, 6)).agreement().differences
    assert found.near_tie == near_tie
    sentence = found.describe("eager")
    assert sentence.startswith(
        "step 4, request 0, draft position 1, rank 0: the draft is 8, against 9"
    )
    assert sentence in render_report("", {}, [sentence], [Prompt([], "")], sides, positions=2)


def test_an_output_that_differs_is_a_fault_and_ends_the_comparison_of_drafts():
    ours, theirs = side("ours", 8, 5.0), side("plain", 9, 5.0)
    theirs.completions[0].tokens[1] = 4
    (found,) = Comparison([[5, 6]], ours, theirs, BFLOAT16).agreement().differences
    assert (found.field, found.ours, found.theirs, found.near_tie) == (
        "output token 1",
        2,
        4,
        False,
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 9))
def test_a_sound_drafter_passes_in_bfloat16_whatever_its_weights(tool, tmp_path, seed):
    pair = build_pair(tmp_path, "eagle3", "llama", 2, 512, keen=bool(seed % 2), seed=seed)
    flags = ["--dtype", "bfloat16", "--against", "reference", "--max-tokens", 32, "--json"]
    code, result = tool("compare", *small_engine(*pair), *flags, "--max-num-seqs", 4)
    print(result["logit_error"], result["near_ties"], result["compared_drafts"])
    assert (code, result["first_fault"]) == (0, None)


def test_the_report_marks_accepted_drafts_and_counts_each_bin():
    own = Completion([1] * 6, "", [(9, 2), (12, 0), (13, 1)], ["A", " <b>", " c", " d", " e", " f"])
    page = render_report("", {}, [], [Prompt([], "")], [Side("ours", [own], Trace())] * 2, 2)
    assert "A<mark> &lt;b&gt; c</mark> d e<mark> f</mark>" in page
    assert "12-12 (1)" in page
