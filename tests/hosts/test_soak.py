"""Random traffic against `vllm serve`."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from ascend_spec.reference.tiny_models import END_THINK
from demo.server import serve
from tests.harness.engine import Request, Setup
from tests.harness.lossless import GRAMMARS
from tests.harness.workloads import prompt

ROUNDS = 4


def random_request(rng):
    """Many grow into a second block, and the cache has seven for six requests."""
    length = rng.choice([rng.randint(1, 20), rng.randint(100, 127), rng.randint(100, 260)])
    tokens, sampling = prompt(length, rng.random()), {"ignore_eos": False}
    if rng.random() < 0.3:
        tokens, sampling["structured_outputs"] = [*tokens, END_THINK], rng.choice(GRAMMARS)
    return Request(tokens, rng.randint(1, 40), sampling=sampling)


def send(server, model, request, delay, cancel_after):
    """The tokens, and the finish reason. A request that is cancelled has none."""
    time.sleep(delay)
    tokens, reason = [], None
    with server.client.completions.create(
        model=model,
        prompt=request.prompt,
        max_tokens=request.max_tokens,
        temperature=0,
        stream=True,
        extra_body=request.sampling | {"return_token_ids": True},
    ) as stream:
        for chunk in stream:
            tokens, reason = tokens + chunk.choices[0].token_ids, chunk.choices[0].finish_reason
            if len(tokens) >= cancel_after:
                break
    return tokens, reason


def memory_in_use(server):
    call = {"method": "memory_in_use"}
    reply = httpx.post(f"{server.url}/collective_rpc", json=call, timeout=60, trust_env=False)
    return int(reply.raise_for_status().json()["results"][0])


@pytest.mark.emulated
@pytest.mark.parametrize("count", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_every_answer_is_right_and_memory_stays_flat(
    tiny_pair, plain, tmp_path, monkeypatch, count
):
    monkeypatch.setenv("VLLM_SERVER_DEV_MODE", "1")  # opens /collective_rpc
    target, draft = tiny_pair(Setup())
    rng, answers, memory = random.Random(0), [], []
    requests = [random_request(rng) for _ in range(count)]
    flags = ["--dtype", "float32", "--max-model-len", "384", "--max-num-seqs", "6"]
    flags += [
        "--num-gpu-blocks-override",
        "8",
        "--worker-extension-cls",
        "tests.harness.probe.Probe",
    ]
    flags += [
        "--structured-outputs-config",
        json.dumps({"backend": "xgrammar", "reasoning_parser": "qwen3"}),
    ]
    with (
        serve(tmp_path / "log", flags, str(target), draft) as server,
        ThreadPoolExecutor(10) as pool,
    ):
        for start in range(0, count, count // ROUNDS):
            sent = [
                pool.submit(
                    send,
                    server,
                    str(target),
                    request,
                    rng.expovariate(10),
                    rng.choice([3, 99, 99, 99, 99]),
                )
                for request in requests[start : start + count // ROUNDS]
            ]
            answers += [future.result() for future in sent]
            send(server, str(target), Request([1], 8), 0, 99)  # so that the last step is the same
            memory.append(memory_in_use(server))
        preemptions = server.totals("vllm:num_preemptions_total")[0]
        replays = server.draft_steps("graph")

    assert server.process.wait(timeout=10) == 0  # it was asked to stop
    expected = plain(Setup()).generate(requests)
    for (tokens, reason), output, wanted in zip(
        answers, expected.outputs, expected.finish_reasons, strict=True
    ):
        assert (tokens, reason) == ((output, wanted) if reason else (output[: len(tokens)], None))
    cancelled = sum(reason is None for _, reason in answers)
    print(f"{cancelled} cancelled, {preemptions} preemptions, {replays} replays, memory {memory}")
    assert min(cancelled, preemptions, replays) > 0
    assert max(memory) - min(memory) <= 2**14
