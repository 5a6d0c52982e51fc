"""The five tools on vllm-ascend 0.35."""

import json
from pathlib import Path

import pytest
import torch

from ascend_spec.tools.doctor import command as doctor
from tests.contract.rows.blocks import Blocks
from tests.tools.conftest import pair, small_engine, tool  # noqa: F401  (fixtures)
from tests.tools.drafts import LAYER_IDS, as_speculators, load, save

# ruff: noqa: F811

LOOKUP = ("--additional-config", '{"ascend_spec": {"enabled": true, "lookup": true}}')
SIZE = ("--limit", 3, "--max-tokens", 12, "--max-num-seqs", 4, "--max-model-len", 256)
# Written on vllm-ascend 0.23, by `accept --update` with the tiny pair. It lists its flags.
OLD_BASELINE = Path(__file__).with_name("baseline-of-0.23.json")
GATED = ("--max-num-seqs", 16, "--max-model-len", 256, "--cudagraph-capture-sizes", 48, "--json")


def test_check_gives_this_hosts_verdict(tool, pair):
    speculation = {"method": "eagle3", "model": str(pair[1]), "num_speculative_tokens": 3}
    for more, drafter in (({}, "ours"), ({"use_local_argmax_reduction": True}, "host")):
        line = ("vllm", "serve", pair[0], "--speculative-config", json.dumps(speculation | more))
        code, report = tool("check", *line, *LOOKUP, "--json")
        assert (code, report["drafter"]) == (0, drafter), report


@pytest.mark.parametrize(
    ("other", "pcp"),
    [
        ("reference", 1),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [("eager", 1), ("reference", 2)]),
    ],
)
def test_compare_finds_no_fault(tool, pair, other, pcp):
    flags = ("--against", other, "--prefill-context-parallel-size", pcp, "--json")
    code, result = tool("compare", *small_engine(*pair), *SIZE, *LOOKUP, *flags)
    assert code == 0, result
    assert result["compared_drafts"] > 20
    assert result["graph_replays"] > 0


def with_nested_layer_ids(config, weights):
    config["eagle_config"] = {LAYER_IDS: config.pop(LAYER_IDS)}
    return config, weights


def with_more_norms(config, weights):
    keys = dict.fromkeys(("norm_output", "fc_norm", "norm_before_residual"), True)
    config, weights = as_speculators(config, weights, **keys)
    norms = {f"fc_norm.{index}.weight": torch.full((128,), 1.0 + index) for index in range(3)}
    return config, weights | norms


@pytest.mark.slow
@pytest.mark.parametrize("saved", [with_nested_layer_ids, with_more_norms])
def test_a_drafts_config_means_what_it_did_on_the_older_host(tool, pair, tmp_path, saved):
    draft = save(tmp_path / "draft", *saved(*load(pair[1])))
    flags = ("--against", "reference", "--enforce-eager", "--json")
    code, result = tool("compare", *small_engine(pair[0], draft), *SIZE, *flags)
    assert code == 0, result
    assert result["compared_drafts"] > 20


@pytest.mark.emulated
def test_a_baseline_of_the_older_host_gates_a_run(tool, pair):
    code, result = tool("accept", *small_engine(*pair), *GATED, "--baseline", OLD_BASELINE)
    assert code == 0, result
    assert [position["change"] for position in result["positions"]] == [0, 0]


@pytest.mark.slow
@pytest.mark.emulated
def test_that_baseline_fails_a_worse_draft(tool, pair, tmp_path):
    config, weights = load(pair[1])
    weights["lm_head.weight"] = weights["lm_head.weight"].roll(1, 0)
    worse = small_engine(pair[0], save(tmp_path / "draft", config, weights))
    code, result = tool("accept", *worse, *GATED, "--baseline", OLD_BASELINE)
    assert (code, result["positions"][0]["has_fallen"]) == (1, True)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("pcp", "ours", "stock"), [(1, 2, 9), pytest.param(2, 2, 56, marks=pytest.mark.slow)]
)
def test_bench_counts_fewer_launches_than_stocks_with_the_lookup_on(
    tool, pair, tmp_path, pcp, ours, stock
):
    sweep = ("-k", 3, "--batches", 2, "--pcp", pcp, "--contexts", 40, "--tokens", 6, "--repeats", 1)
    whole = {"enable_pcp_embedding_lmhead_weight_sharding": False}  # or stock does not start
    settings = ("--additional-config", json.dumps(json.loads(LOOKUP[1]) | whole))
    files = ("--plot", tmp_path / "p.svg", "--json")
    code, result = tool("bench", *small_engine(*pair), *sweep, *SIZE[-2:], *settings, *files)
    assert code == 0, result
    (case,) = result["cases"]
    print(case)
    assert [case[name]["step"]["eager_ops"] for name in ("ours", "stock")] == [ours, stock]
    assert case["ours"]["step"]["draft_rows"] == 2 * 6
    assert case["ours"]["same_text_as_plain"] == case["stock"]["same_text_as_plain"] == 1
    (adaptive,) = result["adaptive_cases"]
    assert sum(adaptive["ours"]["steps_by_drafts"].values()) > 0
    assert "adaptive K" in (tmp_path / "p.svg").read_text()
    assert list(case["ours"]["kernels"]) == ["gather_verdict", "fill_metadata", "lookup_drafts"]


def test_doctor_tests_what_this_host_needs(tool, tmp_path):
    code, result = tool("doctor", "--json")
    assert (code, result["facts"]["host"]) == (0, "supported")
    names = [name for name, *_ in doctor._commands(tmp_path)]
    assert {"scattered_padding", "engine_pcp"} <= set(names)
    assert "empty_shards" not in names


@pytest.fixture
def block_engine(tiny_pair):
    return [*small_engine(*tiny_pair(Blocks())), "--method", "dspark", "-k", 7]


def test_compare_holds_a_block_draft_to_the_reference(tool, block_engine):
    flags = ("--additional-config", '{"ascend_spec": {"wait_for_lengths": false}}', "--json")
    code, result = tool("compare", *block_engine, *SIZE, "--against", "reference", *flags)
    assert (code, result["against"]) == (0, "reference"), result
    assert result["compared_drafts"] > 20


@pytest.mark.slow
def test_accept_gates_a_block_draft(tool, block_engine, tmp_path):
    gate = ("accept", *block_engine, *SIZE[-4:], "--baseline", tmp_path / "b.json", "--json")
    assert tool(*gate, "--update", "--limit", 16, "--max-tokens", 24, "--loss", 1)[0] == 0
    code, result = tool(*gate)
    assert (code, [position["change"] for position in result["positions"]]) == (0, [0] * 7)


@pytest.mark.slow
@pytest.mark.emulated
def test_bench_times_a_block_draft_with_and_without_its_wait(tool, block_engine, tmp_path):
    sweep = ("--batches", 2, "--contexts", 40, "--tokens", 6, "--repeats", 1, *SIZE[-2:])
    code, result = tool("bench", *block_engine, *sweep, "--plot", tmp_path / "p.svg", "--json")
    assert code == 0, result
    (waiting,), (other,) = result["cases"], result["no_wait_cases"]
    contenders = (waiting["stock"], waiting["ours"], other["ours"])
    assert [own["step"]["waits"] for own in contenders] == [1, 1, 0]
    assert [own["same_text_as_plain"] for own in contenders] == [1, 1, 1]
