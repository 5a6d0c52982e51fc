"""Every tool works on every kind of model. For an MTP layer, none is given --draft."""

import json
import os
import signal

import psutil
import pytest

from ascend_spec.observe.runs import EngineFailed, Launch
from ascend_spec.tools import engines
from tests.contract.rows.hybrid import QWEN3_5
from tests.contract.rows.multimodal import MROPE_DRAFT
from tests.contract.rows.quantised import QUANTISED_MTP
from tests.contract.rows.sliding import GPT_OSS
from tests.contract.rows.sparse import Sparse
from tests.harness.engine import Setup, run_in_child
from tests.harness.workloads import prompt
from tests.tools.conftest import small_engine

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group("tools")]

DEEPSEEK = {"method": "mtp", "family": "deepseek_v3"}
KINDS = [
    Setup(**DEEPSEEK),
    Setup(**DEEPSEEK, dp=2, ep=True),
    QWEN3_5,
    MROPE_DRAFT,
    GPT_OSS,
    QUANTISED_MTP,
    Sparse(),
]


def on_kinds(test):
    return pytest.mark.slow(pytest.mark.parametrize("setup", KINDS, ids=str)(test))


@pytest.fixture
def models(setup, tiny_pair):
    target, draft = tiny_pair(setup)
    return ["--model", target, *(() if setup.method == "mtp" else ("--draft", draft))]


@pytest.fixture
def run(tool, setup, models):
    def run(name, *flags):
        engine = ["--dtype", setup.dtype, "--data-parallel-size", setup.dp, "-k", 2]
        engine += ["--kv-cache-memory-bytes", 2**28, "--gpu-memory-utilization", 0.3]
        engine += ["--max-num-seqs", 2, "-cc.cudagraph_mode", "FULL_DECODE_ONLY"]
        engine += ["--enable-expert-parallel"] * setup.ep
        code, report = tool(name, *models, *engine, *flags, "--json")
        assert code == 0, json.dumps(report, indent=1)
        return report

    return run


@on_kinds
def test_check(tool, run, models):
    assert tool("check", *models)[0] == 0
    assert run("check")["checked"] == "launch"


@on_kinds
def test_compare(run):
    """Three prompts leave two ranks unequal, and then one idle."""
    report = run("compare", "--against", "reference", "--limit", 3, "--max-tokens", 10)
    assert report["compared_drafts"] > 12
    assert report["graph_replays"] > 0


@on_kinds
def test_accept(run, tmp_path):
    size = ("--limit", 8, "--max-tokens", 8, "--temperature", 0.1, "--enforce-eager")
    report = run("accept", "--baseline", tmp_path / "b.json", "--update", *size)
    assert report["acceptance_length"] > 1


@on_kinds
def test_bench(run, setup, tmp_path):
    """Compiling three engines is costly, so only the data-parallel ones get graphs."""
    size = ["--batches", 1, "--tokens", 4, "--repeats", 1, "--one-at-a-time"]
    size += ["--enforce-eager"] * (setup.dp == 1)
    (case,) = run("bench", *size, "--plot", tmp_path / "p.svg")["cases"]
    print(case["stock"].get("step", case["stock"]), case["ours"]["step"])
    assert case["ours"]["step"]["draft_rows"] == 3 + 1
    assert (case["ours"]["step"]["eager_ops"] <= 7) == (setup.dp > 1)
    if setup.dtype == "float32" and setup not in (
        GPT_OSS,
        MROPE_DRAFT,
    ):  # the host has faults there
        assert case["ours"]["same_text_as_plain"] == 1


def test_a_workers_death_is_named(pair):
    flags = (*map(str, small_engine(*pair)[4:]), "--tensor-parallel-size", "2", "--enforce-eager")
    with engines.started(Launch(*map(str, pair), flags=flags)) as ranks:
        family = psutil.Process(ranks.call_all(os.getpid)[0]).children()
        first, second = sorted((p for p in family if "Worker" in p.name()), key=psutil.Process.name)
        second.kill()
        psutil.wait_procs([first], timeout=60)  # vLLM ends it, and then speaks of a follower node
        with pytest.raises(EngineFailed, match="failed: Worker 1 was killed, as it is when the"):
            engines.generate(ranks, [prompt(9)], max_tokens=4)


def test_the_death_of_an_engine_is_named():
    with pytest.raises(EngineFailed, match="The engine's process died"):
        run_in_child(signal.raise_signal, signal.SIGKILL)
