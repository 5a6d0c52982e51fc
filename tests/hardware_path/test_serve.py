"""`vllm serve` under --like-hardware: it streams from the draft graph, as the reference drafts."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from ascend_spec.reference.eagle3 import DenseEagle3
from demo.server import DRAFT, POSITIONS, PROMPTS, serve, target_folder
from tests.harness.engine import RUNNER_V2
from tests.hosts.test_serve import MEASURED, reference_accepted_counts

pytestmark = [pytest.mark.emulated, pytest.mark.usefixtures("like_hardware")]
slow = pytest.mark.slow

DEFAULT_MODE, DECODE_ONLY = None, "FULL_DECODE_ONLY"
PLAIN_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def flags(mode, ranks):
    os.environ["VLLM_SERVER_DEV_MODE"] = "1"  # for /collective_rpc
    os.environ["PYTHONPATH"] += os.pathsep + str(Path(__file__).parents[2])
    return [
        *("--dtype", "float32", "--prefill-context-parallel-size", str(ranks)),
        *("--compilation-config", json.dumps({"cudagraph_mode": mode} if mode else {})),
        *("--max-num-seqs", "2", "--max-num-batched-tokens", "64"),
        *("--worker-extension-cls", "tests.hardware_path.witness.Witness"),
    ]


def stream_chat(server, prompt, temperature=0, **sampling):
    """The prompt's ids and the output's."""
    chunks = list(
        server.client.chat.completions.create(
            model=server.client.models.list().data[0].id,
            messages=[{"role": "user", "content": prompt}],
            max_tokens=24,
            temperature=temperature,
            stream=True,
            extra_body={"return_token_ids": True, "ignore_eos": True, **sampling},
        )
    )
    pieces = [getattr(chunk.choices[0], "token_ids", None) or [] for chunk in chunks]
    assert sum(map(bool, pieces)) > 1
    return chunks[0].prompt_token_ids, [token for piece in pieces for token in piece]


def witnessed(server):
    call = {"method": "witnessed"}
    reply = httpx.post(f"{server.url}/collective_rpc", json=call, trust_env=False, timeout=60)
    return reply.raise_for_status().json()["results"]


def assert_drafts_as_the_reference(server, reference, prompts):
    with ThreadPoolExecutor(len(prompts)) as pool:
        chats = list(pool.map(lambda prompt: stream_chat(server, prompt, **MEASURED), prompts))
    counts = [count for chat in chats for count in reference_accepted_counts(reference, *chat)]
    acceptance = server.acceptance()
    assert acceptance.steps == len(counts)
    assert acceptance.accepted == [sum(c > i for c in counts) for i in range(POSITIONS)]
    assert 0 < sum(counts) < POSITIONS * len(counts)
    assert server.draft_steps("graph") > server.draft_steps("eager")
    print(acceptance)
    return chats


def assert_streams_as_the_reference(server, reference, prompts, mode, ranks):
    chats = assert_drafts_as_the_reference(server, reference, prompts)
    workers = witnessed(server)
    print(workers)
    assert len(workers) == ranks
    for worker in workers:
        assert worker["triton"]["_triton_rope"] > 0
        # On 0.23 the host itself turns npugraph_ex off in any mode that has piecewise graphs.
        is_compiled = mode == DECODE_ONLY or RUNNER_V2
        in_graphs = {model for model, captures in worker["npugraph_ex"].items() if captures}
        assert in_graphs == ({"backbone", "eagle_head"} if is_compiled else set())
    return chats


@pytest.mark.parametrize(
    ("mode", "ranks"),
    [
        (DECODE_ONLY, 1),
        pytest.param(DECODE_ONLY, 2, marks=slow),
        pytest.param(DEFAULT_MODE, 1, marks=slow),
        pytest.param(DEFAULT_MODE, 2, marks=slow),
    ],
)
def test_the_tiny_pair(tmp_path, pair, mode, ranks):
    target, draft = pair()
    options = [*flags(mode, ranks), "--chat-template", PLAIN_TEMPLATE, "--max-model-len", "384"]
    with serve(tmp_path / "log", options, str(target), draft) as server:
        reference = DenseEagle3(target, draft)
        chats = assert_streams_as_the_reference(server, reference, PROMPTS[:3], mode, ranks)

        # One candidate leaves the random sampler no choice, and a huge penalty leaves no repeat.
        assert stream_chat(server, PROMPTS[0], temperature=1, top_k=1) == chats[0]
        repetitive = next(i for i, (_, ids) in enumerate(chats) if set(ids) & set(chats[i][0]))
        prompt, output = stream_chat(server, PROMPTS[repetitive], repetition_penalty=1e6)
        assert len(set(output) - set(prompt)) == len(output)
        assert_each_scrape_is_one_current_set(server)


def assert_each_scrape_is_one_current_set(server):
    def counts():
        page, kinds = server.scrape(), ("accepted", "drafted")
        ours = [page.by("source", f"ascend_spec_{kind}_tokens_total") for kind in kinds]
        assert ours[0] <= ours[1]
        return ours[1].total(), sum(page.totals("vllm:spec_decode_num_draft_tokens_total"))

    before = counts()
    with ThreadPoolExecutor(1) as pool:
        chat = pool.submit(stream_chat, server, PROMPTS[3])
        seen = [counts() for _ in iter(chat.done, True)]
    assert seen == sorted(seen)
    assert counts()[0] - before[0] >= counts()[1] - before[1] - POSITIONS  # it may lag by a step
    assert bool(server.scrape().by("drafts", "ascend_spec_steps_by_drafts_total")) == RUNNER_V2


@slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("mode", [DEFAULT_MODE, DECODE_ONLY])
def test_the_demo_pair(tmp_path, mode, ranks):
    with serve(tmp_path / "log", flags(mode, ranks)) as server:
        reference = DenseEagle3(target_folder(), DRAFT)
        assert_streams_as_the_reference(server, reference, PROMPTS[:2], mode, ranks)
