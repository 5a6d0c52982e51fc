"""The commands of docs/guide.md, on a tiny server at DP=2 that has other traffic."""

import json
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from string import Template
from types import SimpleNamespace

import httpx
import pytest
import torch
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from ascend_spec.core.stats import DraftStats
from ascend_spec.hosts.common import adapter
from ascend_spec.tools.prompts.builtin import builtin_prompts
from demo.server import running, serve
from tests.harness.engine import RUNNER_V2, run_in_child
from tests.tools.drafts import load, save

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group(__name__)]

DOCS = Path(__file__).parents[2] / "docs"
FLAGS = (
    "--data-parallel-size 2 --dtype float32 --max-num-seqs 16 --max-num-batched-tokens 512 "
    "--kv-cache-memory-bytes 67108864 --gpu-memory-utilization 0.3"
)
# Small enough for a CPU. The tiny target's logits are flat, so it takes a low temperature.
BASELINE = ["--max-tokens", "48", "--temperature", "0.1", "--loss", "1"]
BENCH = ["--batches", "2", "--tokens", "8", "--repeats", "2"]
GRAPHS = ["-cc.cudagraph_mode=FULL_DECODE_ONLY", "--cudagraph-capture-sizes", "48"]


def commands(heading, **variables):
    section = (DOCS / "guide.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).replace("\\\n", "")
    return [shlex.split(Template(line).safe_substitute(variables)) for line in script.splitlines()]


@contextmanager
def other_traffic(server):
    done = threading.Event()

    def ask():
        while not done.is_set():
            body = {"prompt": "Someone else's request", "max_tokens": 30}
            httpx.post(f"{server.url}/v1/completions", json=body, timeout=900).raise_for_status()

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield
        finally:
            done.set()
        asking.result()


@pytest.fixture
def variables(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    records = [json.dumps({"prompt": text}) for text in builtin_prompts()[:32]]
    Path("traffic.jsonl").write_text("\n".join(records))
    config, weights = load(pair[1])
    weights["lm_head.weight"] += torch.randn(240, 128, generator=torch.Generator().manual_seed(0))
    rival = save(tmp_path / "rival", config, weights)
    return {"TARGET": pair[0], "DRAFT": pair[1], "RIVAL": rival, "FLAGS": FLAGS}


@pytest.fixture
def run(tool):
    def run(words, url="", code=0):
        program, *words = [word.replace("$URL", url) for word in words]
        words, saved = (words[:-2], words[-1]) if ">" in words else (words, None)
        words += BASELINE * ("--update" in words) + BENCH * ("bench" in words)
        words += ["--enforce-eager"] * (words[0] == "accept" and not url)
        found, printed = tool(*words)
        assert (program, found) == ("ascend-spec", code), printed
        if saved:
            Path(saved).write_text(json.dumps(printed))
        return printed

    return run


def choose_a_draft(run, variables):
    *pairs, first, rival, launch = commands("Choose a draft", **variables)
    assert all("draft fits" in run(words) for words in pairs)
    run(first)
    worse = re.search(r"length +\S+ +\S+ +\S+ +\S+ to (\S+)", run(rival, code=1))
    assert float(worse[1]) < 0
    assert run(launch).endswith("ascend-spec serves this launch.\n")


def gate_a_release(run, server):
    write, gate = commands("Gate a release")
    run(write, server.url)
    offline, served = (json.loads(Path(n).read_text()) for n in ("drafts.json", "baseline.json"))
    assert (served["work"], served["groups"]) == (offline["work"], offline["groups"])
    report = run(gate, server.url)
    for said in (
        "PASS: 32 prompts",
        "data_parallel_size=2",
        f"vllm-ascend {adapter.release()}",
        "+0.000",
    ):
        assert said in report


def page_with_every_option():
    from ascend_spec.hosts.common.metrics import DrafterCollector

    collector, by_source = DrafterCollector(), {"model": 1, "lookup": 1}
    extra = {"drafted_tokens": by_source, "accepted_tokens": by_source}
    extra |= {"steps_by_drafts": {"0": 1}, "estimated_gain": 1.0}
    collector._inboxes[0] = SimpleNamespace(report=DraftStats().report() | extra)
    return generate_latest(collector).decode()


def assert_the_dashboard_asks_for_what_is_exported(server):
    pages = (httpx.get(f"{server.url}/metrics").text, run_in_child(page_with_every_option))
    labels = {
        sample.name: {*sample.labels, "instance"}  # which Prometheus adds
        for page in pages
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }
    dashboard = json.loads((DOCS / "grafana.json").read_text())
    for query in (target["expr"] for panel in dashboard["panels"] for target in panel["targets"]):
        terms = re.findall(r"by \(([^)]*)\) \((?:rate\()?([\w:]+)\{([^}]*)\}", query)
        assert len(terms) == query.count("{") > 0, query
        for grouping, name, selector in terms:
            assert {*grouping.split(", "), *re.findall(r"(\w+)=", selector)} <= labels[name], query
    servers = dashboard["templating"]["list"][-1]["query"]
    assert re.fullmatch(r"label_values\((\w+), instance\)", servers)[1] in labels


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    "restarts",
    [
        pytest.param(False, marks=[pytest.mark.slow] * RUNNER_V2),  # its sampler is interpreted
        pytest.param(True, marks=pytest.mark.slow),
    ],
)
def test_the_three_jobs(run, variables, tmp_path, restarts):
    """A start is costly. So without `restarts`, the second server stands in for the first too."""
    choose_a_draft(run, variables)
    large, save_it, show_it, small, compare = commands("Tune K on a running server", **variables)
    quick = [] if restarts else ["--api-server-count", "1"]
    with ExitStack() as stack:

        def start(words):
            stack.close()
            server = stack.enter_context(running([*words[2:], *GRAPHS, *quick], tmp_path / "log"))
            stack.enter_context(other_traffic(server))
            return server

        server = start(large if restarts else small)
        (measured,) = run(save_it, server.url)["servers"]
        lengths = measured["acceptance_length_by_k"]
        assert len(lengths) == (5 if restarts else 3)
        assert 1 < lengths[0] < lengths[1] <= lengths[2]
        assert f"~{lengths[1]:.2f}" in run(show_it)
        server = start(small) if restarts else server
        assert re.search(r"Overall, (#\d K=\d is the|it cannot tell)", run(compare, server.url))

        before = server.acceptance().steps
        gate_a_release(run, server)
        own = sum(steps for steps, *_ in json.loads(Path("baseline.json").read_text())["groups"])
        assert server.acceptance().steps - before > 2 * own  # so others were served meanwhile
        for rank in "01":
            assert sum(server.totals("ascend_spec_draft_steps_total", engine=rank, mode="graph"))
        assert_the_dashboard_asks_for_what_is_exported(server)


@pytest.mark.slow
def test_without_the_plugin_only_a_quiet_server_can_be_gated(tool, variables, tmp_path):
    target, draft = str(variables["TARGET"]), variables["DRAFT"]
    flags = ["--dtype", "float32", "--enforce-eager", "--max-model-len", "128"]
    with serve(tmp_path / "log", flags, target, draft, plugin=False) as server:
        accept = ("accept", "--url", server.url, "--baseline", "b.json", "--update", "--json")
        code, report = tool(*accept, "--limit", 8, "--max-tokens", 6)
        assert (code, report["acceptance_length"]) == (0, pytest.approx(server.acceptance().length))
        with other_traffic(server):
            code, text = tool(*accept)
        assert (code, "it gives only totals" in text) == (2, True)
