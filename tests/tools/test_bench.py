"""`ascend-spec bench`. Its counts are the same in every run, and so are held here."""

from collections import defaultdict
from xml.etree import ElementTree

import pytest

from ascend_spec.emulator.launcher import DEFAULT_MEMORY_GIB
from ascend_spec.observe.runs import Completion
from ascend_spec.tools.bench import on_engines as bench
from ascend_spec.tools.bench.results import Case, Results, Sample
from ascend_spec.tools.cli import build_parser
from tests.tools.conftest import small_engine
from tests.tools.drafts import load, save

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group("tools")]


def test_the_counts_of_a_decode_step_beside_the_stock_drafters(tool, pair, tmp_path):
    config, weights = load(pair[1])
    config["max_position_embeddings"] = 384  # or stock runs off the end of its rotary table
    pair = (pair[0], save(tmp_path / "draft", config, weights))
    sweep = ("-k", 3, "--batches", "1,4", "--contexts", 150, "--tokens", 6, "--repeats", 1)
    code, result = tool(
        "bench", *small_engine(*pair), *sweep, "--plot", tmp_path / "p.svg", "--json"
    )
    assert (code, result["device"]) == (0, "emulated")
    for case in result["cases"]:
        batch, ours, stock = case["batch"], case["ours"], case["stock"]
        assert ours["step"] == {
            "eager_ops": 4,
            "allocations": 1,  # CANN's launch stub
            "uploads": 1,
            "waits": 0,
            "attention_updates": 3,
            "draft_rows": batch * 4 + 2 * batch,
            "collectives": 0,
        }
        kernels = ours["kernels"]
        assert list(kernels) == ["accept_tokens", "fill_metadata", "lookup_drafts"]
        assert (kernels["fill_metadata"]["cores"], stock["kernels"]) == (batch, {})
        assert kernels["accept_tokens"]["bytes"] == 64 * batch
        assert stock["step"]["draft_rows"] == 3 * batch * 4
        assert stock["step"]["eager_ops"] > 80
        assert ours["same_text_as_plain"] == stock["same_text_as_plain"] == 1
        assert 1 < ours["acceptance_length_by_k"][0] <= ours["acceptance_length"]
        assert ours["acceptance_length_by_k"][2] == pytest.approx(ours["acceptance_length"])
    assert '"cudagraph_capture_sizes": [4, 8, 16]' in result["recommended_flags"]
    assert "B=4 context=150" in (tmp_path / "p.svg").read_text()


def test_a_crash_of_the_host_without_the_plugin_is_a_result(tmp_path):
    results, case = Results("emulated"), Case(pcp=2, k=1, batch=1, context=0)
    results.of(case, "plain").failure = results.of(case, "stock").failure = "index out of range"
    ours = results.of(case, "ours")
    ours.samples = [Sample(20.0, [Completion([1, 2], steps=[(5, 1)])], [{"host_ms": 2.0}])]
    ours.counts = [defaultdict(int)]
    results.is_whole = True
    text = results.text(tmp_path / "p.svg")
    assert "K=1 B=1 PCP=2, plain: index out of range" in text
    assert "over plain decoding is not known, as that failed" in text
    assert results.data()["cases"][0]["ours"]["speed_over_plain"] is None
    assert "B=1 PCP=2" in results.plot()


def test_the_plot_takes_no_drift_of_the_machine_for_a_gain():
    """Ours always runs at 0.9 of plain decoding's speed, on a machine that gets twice as fast."""
    results = Results("emulated")
    for k, machine in ((1, 1), (3, 2)):
        case = Case(pcp=1, k=k, batch=1, context=0)
        for drafter, share in (("plain", 1), ("ours", 0.9)):
            speeds = [machine * share * speed for speed in (10, 20, 60)]
            results.of(case, drafter).samples = [Sample(speed, [], []) for speed in speeds]
    texts = [
        (node.get("class", "").split(), node.text)
        for node in ElementTree.fromstring(results.plot()).iterfind(".//{*}text")
    ]
    assert [text for kinds, text in texts if "value" in kinds and text] == ["30", "27", "27"]
    assert "80" in [text for _, text in texts]  # the axis makes room for the ranges, up to 90


def test_the_kernels_counts_are_printed_where_the_device_has_them(tmp_path):
    results, case = Results("emulated"), Case(pcp=1, k=1, batch=1, context=0)
    results.of(case, "plain").failure = results.of(case, "stock").failure = "not run"
    ours = results.of(case, "ours")
    ours.samples = [Sample(20.0, [Completion([1, 2], steps=[(5, 1)])], [{"host_ms": 2.0}])]
    ours.counts = [defaultdict(int)]
    assert "a launch" not in results.text(tmp_path / "p.svg")
    names = ("cores", "bytes", "scalar_accesses", "transfers", "vector_instructions")
    for name, count in zip(names, (48, 4240576, 279, 90, 319), strict=True):
        ours.counts[0][f"fill_metadata.{name}"] = count
    words = " ".join(results.text(tmp_path / "p.svg").split())
    assert "K=1 B=1 fill_metadata 48 4240576 279 90 319" in words


def memory_shares(device, pcp):
    """Of a card, for each of the three engines that run side by side."""
    flags = ["bench", "--model", "target", "--draft", "draft", "--device", device]
    args = build_parser().parse_args(flags)
    launches = [bench._launch(args, 3, pcp, drafter) for drafter in ("plain", "stock", "ours")]
    return [launch.defaults["gpu_memory_utilization"] for launch in launches]


@pytest.mark.parametrize("pcp", [1, 2, 3])
def test_the_three_engines_fit_on_a_card_and_their_emulated_ranks_in_12_gib(pcp):
    assert 0.5 < sum(memory_shares("npu", pcp)) < 1
    assert 6 < pcp * sum(memory_shares("emulated", pcp)) * DEFAULT_MEMORY_GIB < 12
