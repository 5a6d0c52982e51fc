"""What was released stays. Add to these; never change or remove an entry."""

import json
from pathlib import Path

import pytest
import torch
import torch_npu

from ascend_spec import ops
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
    defaults = {"enabled": False, "audit": False, "wait_for_lengths": False, "draft_window": None}
    assert defaults.items() <= vars(Options.parse({})).items()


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


ACCEPT_TOKENS = "plan sampled next_ids valid_counts rejected seq_lens vocab_size max_model_len"
FILL_METADATA = (
    "plan seq_lens next_ids rejected target_ids source_table input_ids sample_rows sample_sources "
    "positions slots block_tables visible_keys exact_rows num_rows num_reqs max_model_len "
    "block_size world rank interleave pcp_size pcp_rank cores"
)


@pytest.mark.parametrize(
    ("op", "names"), [("accept_tokens", ACCEPT_TOKENS), ("fill_metadata", FILL_METADATA)]
)
def test_later_arguments_of_an_op_are_optional(op, names):
    ops.load()
    arguments, released = (
        getattr(torch.ops.ascend_spec, op).default._schema.arguments,
        names.split(),
    )
    assert [argument.name for argument in arguments[: len(released)]] == released
    assert all(argument.has_default_value() for argument in arguments[len(released) :])


def test_the_ops_take_the_shapes_that_they_were_released_with():
    """K = 2. One request has 126 cached tokens, and one of its two drafts is accepted."""

    def ints(values):
        return torch.tensor(values, dtype=torch.int32).npu()

    def zeros(*shape):
        return torch.zeros(shape, dtype=torch.int32).npu()

    ops.load()
    plan = ints([[1, 0, 0, 0, 0, 0, 0, 0], [0, 0, 126, 3, 2, -1, 0, 0]])
    next_ids, counts, rejected, seq_lens = zeros(1), zeros(1).long(), zeros(1), zeros(2, 1)
    sampled = ints([[11, 77, -1]])
    torch.ops.ascend_spec.accept_tokens(
        plan, sampled, next_ids, counts, rejected, seq_lens, 99, 256
    )
    assert [each.tolist() for each in (next_ids, counts, rejected)] == [[77], [2], [1]]
    assert seq_lens.tolist() == [[129], [129]]

    ids, rows, positions, slots, tables = (
        zeros(3),
        zeros(1),
        zeros(2, 3),
        zeros(2, 3),
        zeros(2, 1, 2),
    )
    torch.ops.ascend_spec.fill_metadata(
        *(plan, seq_lens, next_ids, rejected, ints([10, 11, 12]), ints([[5, 2]])),
        *(ids, rows, zeros(1), positions, slots, tables, zeros(2, 3), zeros(2, 1)),
        *(3, 1, 256, 128, 1, 0, 1, 1, 0, 1),
    )
    assert (ids[:2].tolist(), rows.tolist()) == ([11, 77], [1])
    assert (positions[0].tolist(), positions[1, 0].item()) == ([126, 127, 128], 128)
    assert (slots[0].tolist(), slots[1, 0].item()) == ([766, 767, 256], 256)
    assert tables.tolist() == [[[5, 2]], [[5, 2]]]
