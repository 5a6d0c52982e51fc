"""`accept` and `bench` as clients: what they remember, and what they do with an awkward server."""

import json
from pathlib import Path

import pytest

from ascend_spec.tools import provenance, server
from tests.tools.fake_server import fake_server

VERSION_1 = Path(__file__).with_name("baseline-version-1.json")
SMALL = ("--batches", 1, "--tokens", 4, "--repeats", 2)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server, "_METRICS_LAG_S", 0)


@pytest.fixture
def accept(tool):
    return lambda fake, *flags: tool("accept", "--url", fake.url, "--baseline", "b.json", *flags)


def test_a_baseline_remembers_its_flags_and_moves_with_its_prompts(tool, accept, tmp_path):
    Path("p.csv").write_text("id,ask\n" + "".join(f"{n},Why {n}?\n" for n in range(20)))
    flags = ("--prompts", "p.csv", "--prompts-field", "ask", "--limit", 9, "--max-tokens", 7)
    with fake_server() as fake:
        assert accept(fake, "--update", *flags, "--temperature", 0.6, "--loss", 0.5)[0] == 0
        written = Path("b.json").read_text()
        assert accept(fake, "--update")[0] == 0
        assert Path("b.json").read_text() == written
        Path("moved").mkdir()
        for name in ("b.json", "p.csv"):
            Path(name).rename(f"moved/{name}")
        code, report = tool("accept", "--url", fake.url, "--baseline", "moved/b.json", "--json")
    assert (code, report["acceptance_length"], report["temperature"]) == (0, 2.25, 0.6)
    assert (report["work"]["model"], report["versions"]) == ("target", {"vllm": "0.23.0"})
    asked = {(body["seed"], body["max_tokens"], body["temperature"]) for body in fake.bodies[-9:]}
    assert asked == {(seed, 7, 0.6) for seed in range(9)}


def test_a_baseline_of_version_1_gates_with_no_retyping_and_updates_to_version_2(accept):
    stored = json.loads(VERSION_1.read_text()) | {"graph_replays": 0, "groups": [[4, 4, 2]] * 32}
    Path("b.json").write_text(json.dumps(stored | {"work": stored["work"] | {"k": 2}}))
    with fake_server() as fake:
        code, text = accept(fake)
        assert code == 1
        words = " ".join(text.split())
        assert "position 0 100.0% 75.0% -25.0 points -25.0 to -25.0" in words
        assert "length 2.500 2.250 -0.250" in words
        released = {"baseline": 1, "measured": 0.75, "change_at_most": -0.25, "has_fallen": True}
        assert released.items() <= accept(fake, "--json")[1]["positions"][0].items()
        assert accept(fake, "--update", "--limit", 32, "--max-tokens", 16)[0] == 0
    now = json.loads(Path("b.json").read_text())
    assert (now["version"], now["work"]) == (2, stored["work"] | {"k": 2})


def test_a_quiet_server_without_the_plugin_is_measured_by_its_totals(accept):
    with fake_server(plugin=False) as fake:
        code, report = accept(fake, "--update", "--limit", 8, "--json")
    assert (code, report["rates"]) == (0, [0.75, 0.5])


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        (
            {"plugin": False, "others": 3},
            [],
            "must run this release of ascend-spec with the plugin",
        ),
        ({"hidden": ["/metrics"]}, [], "The tools need /v1/models, /v1/completions, /tokenize"),
        ({}, ["--model", "other"], "serves ['prod'], and not 'other'"),
        ({}, ["-k", 3], "-k is 3, but the server drafts 2 positions"),
    ],
)
def test_it_says_what_the_server_lacks(accept, changes, flags, message):
    with fake_server(**changes) as fake:
        code, text = accept(fake, "--update", "--limit", 8, *flags)
    assert (code, message in text) == (2, True), text
    assert not Path("b.json").exists()


def test_bench_times_a_busy_server_that_has_only_totals(tool):
    with fake_server(plugin=False, others=3) as fake:
        code, text = tool("bench", "--url", fake.url.replace("//", "//me:secret@"), *SMALL)
    assert (code, "No acceptance length: " in text, "secret" in text) == (0, True, False)


def test_bench_keeps_what_it_has_when_a_server_dies(tool):
    with fake_server(streams_left=2) as fake:
        code, text = tool("bench", "--url", fake.url, *SMALL)
    assert code == 2
    assert text.index("2 timed runs, of 8 tokens in all") < text.index("broke off an answer: dead")
    (kept,) = json.loads(Path("ascend-spec-bench.partial.json").read_text())["servers"]
    assert (len(kept["cases"][0]["speeds"]), kept["acceptance_length_by_k"]) == (1, [1.75, 2.25])
    earlier = Path("ascend-spec-bench.partial.json").rename("earlier.json")
    code, text = tool("bench", "--earlier", earlier, *SMALL)
    assert (code, "lacks some timings" in text) == (2, True)


def test_bench_compares_earlier_reports_of_the_same_work(tool):
    with fake_server() as fake:
        report = tool("bench", "--url", fake.url, *SMALL, "--json")[1]
    assert not Path("ascend-spec-bench.partial.json").exists()
    for name, speeds in {"slow": [10, 20], "fast": [15, 30.1], "noisy": [8, 31]}.items():
        report["servers"][0]["cases"][0]["speeds"] = speeds
        Path(name).write_text(json.dumps(report), encoding="utf-16")

    def compared(other, *flags):
        return tool("bench", "--earlier", "slow", "--earlier", other, *SMALL, *flags)[1]

    assert "Overall, #2 K=2 is the fastest." in compared("fast")
    assert "Overall, it cannot tell #1 K=2 and #2 K=2 apart." in compared("noisy")
    assert "measured with tokens = 4, but this run has 5" in compared("fast", "--tokens", 5)
    assert "-k is for bench's own engines" in compared("fast", "-k", 2)
    assert "is not a report of bench --url" in compared(VERSION_1)


@pytest.mark.parametrize("given", ["--hf-token s3", "--hf_token=s3", "--hf-tok s3"])
def test_no_report_holds_a_token(given):
    kept = provenance.without_secrets([*given.split(), "--hf-overrides", "{}"])
    assert ("s3" in str(kept), kept[-2:]) == (False, ["--hf-overrides", "{}"])
