"""What was released stays. An entry goes only with an upgrade step in CHANGELOG.md."""

import json
from pathlib import Path

import pytest
import torch_npu

from ascend_spec.config import Options
from ascend_spec.core.stats import DraftStats
from ascend_spec.tools.accept.baseline import read_baseline
from ascend_spec.tools.cli import build_parser

PAIR = "--model m --draft d"
ENGINE = f"{PAIR} --json --device emulated --method eagle --prompts p.txt"


@pytest.mark.parametrize(
    "line",
    [
        f"check {PAIR} --json --max-model-len 9",
        f"compare {ENGINE} --against stock --report r.html -k 2 --max-tokens 9 --limit 3",
        f"accept {ENGINE} --baseline b.json --update --url u -k 2 --max-tokens 9 "
        "--limit 3 --loss 1",
        f"bench {ENGINE} -k 1,2 --batches 1,2 --pcp 1,2 --contexts 0,9 --tokens 9 --repeats 2 "
        "--plot p.svg --one-at-a-time",
        "accept --baseline b.json --url u --temperature 0.6 --concurrency 4",
        "bench --url u --url v --earlier e.json",
        "doctor --json --device npu --self-test --output o.json",
        "emulate --memory-gib 0.5 --force -- vllm serve",
        "requirements",
    ],
)
def test_the_commands_take_their_flags(line):
    assert build_parser().parse_known_args(line.split())[1] == []


def test_the_options_and_their_defaults():
    given = {"enabled": True, "audit": True, "wait_for_lengths": True, "draft_window": 64}
    assert given.items() <= vars(Options.parse({"ascend_spec": given})).items()
    defaults = vars(Options.parse({}))
    assert not any(defaults[name] for name in given)


def test_the_stats():
    names = {"graph_replays", "eager_steps", "graphs", "replays_by_size", "host_seconds"}
    assert names <= DraftStats().report().keys()


@pytest.mark.emulated
def test_the_emulators_counters():
    copies = ["host_to_device", "blocking_host_to_device", "device_to_host", "device_to_device"]
    names = "launches collectives syncs captures replays task_updates device_seconds allocations"
    assert {*names.split(), *(f"{way}_copies" for way in copies)} <= set(
        torch_npu.emulator_counters()
    )


def test_a_baseline_of_version_1_opens_whole():
    path = Path(__file__).parent / "tools/baseline-version-1.json"
    opened = read_baseline(path).model_dump(mode="json")
    assert json.loads(path.read_text()).items() <= opened.items()
