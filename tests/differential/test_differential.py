"""Through `vllm serve`, no request kills the engine, and none changes another's answer.

Each request is first recorded alone, by a server with neither speculation nor the plugin. On 0.23,
one that samples at random is recorded by the first server with the plugin, since its draws are
ours. So is one whose grammar the plain server would refuse.
"""

import random
from collections import Counter
from dataclasses import replace

import httpx
import psutil
import pytest

from tests.contract.rows.blocks import Blocks
from tests.contract.rows.hybrid import Hybrid
from tests.differential.answers import difference
from tests.differential.cases import COMPLETIONS, Case, draw_cases
from tests.differential.launches import PLAIN, Launch, chatting_copy
from tests.differential.traffic import DISTURBANCES, Crowd, ask_alone
from tests.harness.engine import RUNNER_V2, Setup
from tests.models.qwen3_next import STATE_GROUPS

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group("differential")]  # it needs float32

ROUNDS = 4  # memory is read after each, and the first is for warming up
DEVICE_GROWTH, HOST_GROWTH = 2**14, 2**26  # bytes
NUDGES = (1 - 1e-5, 1 + 1e-5)  # of a temperature. They move a CDF further than float32 rounds it
LAST_REQUEST = Case(COMPLETIONS, {"prompt": [1], "max_tokens": 8, "temperature": 0})

LONG_RUN, LONG_RUN_LAUNCHES = 20_000, 10


@pytest.fixture(scope="module")
def pair(tiny_pair, tmp_path_factory):
    target, draft = tiny_pair(Setup())
    return chatting_copy(target, tmp_path_factory.mktemp("chat") / "target"), draft


def is_near_a_tie(server, case, answer):
    """A seeded draw at the edge between two tokens is decided by the rounding of its batch."""
    nudged = map(case.with_temperature_times, NUDGES if "seed" in case.sampling else ())
    return any(difference(other, answer) for other in ask_alone(server, nudged))


def without_a_tie(server, case):
    """The case, at another temperature if it needs one, and its answer."""
    for _ in range(3):
        (answer,) = ask_alone(server, [case])
        if not is_near_a_tie(server, case, answer):
            return case, answer
        print(f"a near-tie in a request to {case.route}", flush=True)
        case = case.with_temperature_times(1.01)
    pytest.fail(f"alone, the answer keeps changing: {case}")


class Records:
    def __init__(self, count, pair, log, plain=PLAIN):
        self.cases, self._answers = draw_cases(count), {}
        with plain.serve(pair, log) as server:
            self._record(server, needs_plugin=False)

    def _record(self, server, needs_plugin):
        for index, case in enumerate(self.cases):
            if (
                case.has_one_answer
                and case.needs_plugin == needs_plugin
                and index not in self._answers
            ):
                self.cases[index], answer = without_a_tie(server, case)
                assert answer.status == 200, f"{answer} for {case}"
                assert len(answer.choices()) == case.choices, f"{answer} for {case}"
                self._answers[index] = answer

    def shuffled(self, server, count, rng):
        """Each comes equally often."""
        self._record(server, needs_plugin=True)
        indices = [index % len(self.cases) for index in range(count)]
        rng.shuffle(indices)
        return [(self.cases[index], self._answers.get(index)) for index in indices]


def memory(server):
    """Bytes on the device, and bytes resident in the server's processes."""
    ask_alone(server, [LAST_REQUEST])  # so that the same step's tensors are alive
    call = {"method": "device_bytes"}
    reply = httpx.post(f"{server.url}/collective_rpc", json=call, timeout=60, trust_env=False)
    top = psutil.Process(server.process.pid)
    resident = sum(process.memory_info().rss for process in (top, *top.children(recursive=True)))
    return sum(map(int, reply.raise_for_status().json()["results"])), resident


def full_replays(server, launch):
    """Of a full batch, at any width that the server may have chosen."""
    widths = range(1, launch.k + 2) if RUNNER_V2 else [launch.k + 1]
    sizes = server.scrape().by("capture_size", "ascend_spec_draft_steps_total")
    return sum(sizes[str(launch.max_num_seqs * width)] for width in widths)


def run(launch, pair, records, count, log, gap):
    """Sends `count` requests, with a disturbance for every `gap`. Returns what happened."""
    rng, readings = random.Random(str(launch)), []
    with launch.serve(pair, log) as server:
        work = records.shuffled(server, count, rng)
        crowd = Crowd(server, 2 * launch.max_num_seqs, rng, gap)
        for start in range(ROUNDS):
            crowd.send(work[start::ROUNDS])
            assert not crowd.faults, f"{len(crowd.faults)} wrong:\n" + "\n".join(crowd.faults[:5])
            readings.append(memory(server))
            print(f"{crowd.counts['requests']} answers are right", flush=True)
        counts = crowd.counts + Counter(
            preemptions=sum(server.totals("vllm:num_preemptions_total")),
            accepted_drafts=sum(server.acceptance().accepted),
            replays=server.draft_steps("graph"),
            full_replays=full_replays(server, launch),
        )
        print(server.scrape().by("drafts", "ascend_spec_steps_by_drafts_total"))
    assert server.process.wait(timeout=10) == 0  # it was asked to stop
    device, host = zip(*readings, strict=True)
    print(launch, dict(counts), f"device bytes {device}, host MiB {[h >> 20 for h in host]}")
    assert max(device) - min(device) <= DEVICE_GROWTH
    assert host[-1] - host[1] <= HOST_GROWTH
    assert min(counts[name] for name in ("cancelled", "preemptions", "accepted_drafts")) > 0
    assert all(counts[route] for route in DISTURBANCES)
    assert (counts["replays"] > 0) == launch.mode.startswith("FULL")
    return counts


def test_a_short_run(pair, tmp_path):
    records = Records(82 if RUNNER_V2 else 71, pair, tmp_path / "plain.log")
    counts = run(Launch(), pair, records, 120, tmp_path / "log", gap=4)
    assert counts["full_replays"] > 0  # with default capture sizes


@pytest.fixture(scope="module")
def records(pair, tmp_path_factory):
    return Records(500, pair, tmp_path_factory.mktemp("plain") / "log")


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("pcp", [1, 2], ids="pcp{}".format)
@pytest.mark.parametrize("seed", range(LONG_RUN_LAUNCHES))
def test_a_long_run(pair, records, tmp_path, seed, pcp):
    count = LONG_RUN // LONG_RUN_LAUNCHES
    run(Launch.draw(seed, pcp), pair, records, count, tmp_path / "log", gap=60)


DEFAULTS = Launch(k=3, max_num_seqs=12, token_budget=256, mode="FULL_AND_PIECEWISE")
on_the_newer_host = pytest.mark.skipif(not RUNNER_V2, reason="these defaults are those of 0.35")


@pytest.mark.slow
@pytest.mark.timeout(7200)
@on_the_newer_host
@pytest.mark.parametrize(
    "launch",
    [DEFAULTS, replace(DEFAULTS, pcp=2), replace(DEFAULTS, method="dspark", k=7)],
    ids=["one_rank", "pcp2", "dspark"],
)
def test_the_defaults(pair, records, tiny_pair, tmp_path, launch):
    draft = tiny_pair(Blocks(family="llama"))[1] if launch.method == "dspark" else pair[1]
    run(launch, (pair[0], draft), records, 2000, tmp_path / "log", gap=60)


@pytest.mark.slow
@pytest.mark.timeout(7200)
@on_the_newer_host
def test_the_defaults_with_a_hybrid_target(tiny_pair, tmp_path):
    target = chatting_copy(tiny_pair(Hybrid())[0], tmp_path / "target")
    own = {"method": "mtp", "state_groups": STATE_GROUPS}
    records = Records(125, (target, target), tmp_path / "plain.log", replace(PLAIN, **own))
    run(replace(DEFAULTS, **own), (target, target), records, 2000, tmp_path / "log", gap=60)
