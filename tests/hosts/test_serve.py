"""`vllm serve` with SmolLM2 and the demo draft, through the OpenAI API."""

from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from ascend_spec.reference.eagle3 import DenseEagle3
from demo.server import DRAFT, POSITIONS, PROMPTS, TARGET, serve, target_folder
from tests.harness.engine import Setup

MAX_TOKENS = 64
MEASURED = {"vllm_xargs": {"ascend_spec_steps": 1}}  # so all K drafts are the model's


@pytest.fixture(autouse=True)
def forked_workers(monkeypatch):
    """It saves importing vLLM in each process. tests/packaging serves in a plain environment."""
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")


def chat_all(server, prompts):
    """Each chat's prompt and output ids."""

    def chat(prompt):
        reply = server.client.chat.completions.create(
            model=TARGET,
            messages=[{"role": "user", "content": prompt}],
            max_tokens=MAX_TOKENS,
            temperature=0,
            extra_body={"return_token_ids": True, **MEASURED},
        )
        return reply.prompt_token_ids, reply.choices[0].token_ids

    with ThreadPoolExecutor(len(prompts)) as pool:
        return list(pool.map(chat, prompts))


def reference_accepted_counts(reference, prompt, output):
    """Checks the output against transformers, and speculates along it."""
    tokens = prompt + output
    for _ in range(POSITIONS):  # the last step verifies drafts past the end of the output
        tokens.append(int(reference.run_target(tokens)[0][-1].argmax()))
    logits, states = reference.run_target(tokens)
    assert logits[len(prompt) - 1 : -1].argmax(-1).tolist() == tokens[len(prompt) :]
    known, counts = len(prompt) + 1, []
    while known < len(prompt) + len(output):
        drafts, _ = reference.draft(tokens[:known], states, POSITIONS)
        misses = [i for i, draft in enumerate(drafts) if draft != tokens[known + i]]
        counts.append(min(misses, default=POSITIONS))
        known += counts[-1] + 1
    return counts


def assert_equals_reference(server, prompts):
    chats = chat_all(server, prompts)
    acceptance = server.acceptance()
    assert server.draft_steps("graph") > server.draft_steps("eager") > 0
    reference = DenseEagle3(target_folder(), DRAFT)
    counts = [count for chat in chats for count in reference_accepted_counts(reference, *chat)]
    assert acceptance.steps == len(counts)
    assert acceptance.accepted == [sum(c > i for c in counts) for i in range(POSITIONS)]
    print(acceptance, f"length {acceptance.length:.3f}")
    return acceptance


@pytest.mark.emulated
def test_the_demo_pair(tmp_path):
    with serve(tmp_path / "log", ["--dtype", "float32"]) as server:
        assert assert_equals_reference(server, PROMPTS[:4]).length >= 1.6


@pytest.mark.slow
@pytest.mark.emulated
def test_the_demo_pair_on_all_its_prompts_and_against_its_baseline(tmp_path, acceptance_gate):
    with serve(tmp_path / "log", ["--dtype", "float32"]) as server:
        assert assert_equals_reference(server, PROMPTS).length >= 1.6
        # Few prompts, since this is a CPU. With the same answers, far smaller losses show too.
        gated = acceptance_gate(url=server.url, baseline=DRAFT / "baseline.json", loss=1)
        assert gated["graph_replays"] > 0


PCP = ["--dtype", "float32", "--prefill-context-parallel-size", "2"]


@pytest.mark.slow
@pytest.mark.emulated
def test_the_demo_pair_under_pcp(tmp_path):
    with serve(tmp_path / "log", PCP) as server:
        assert_equals_reference(server, PROMPTS[:2])


@pytest.mark.emulated
def test_the_death_of_a_worker_ends_the_server_with_an_error(tiny_pair, tmp_path):
    target, draft = tiny_pair(Setup(pcp=2))
    with serve(tmp_path / "log", [*PCP, "--enforce-eager"], str(target), draft) as server:
        children = psutil.Process(server.process.pid).children(recursive=True)
        workers = [child for child in children if "Worker" in child.name()]
        assert len(workers) == 2
        stream = server.client.completions.create(
            model=str(target),
            prompt="One",
            max_tokens=400,
            stream=True,
            extra_body={"ignore_eos": True},
        )
        next(stream)
        workers[1].kill()
        with pytest.raises(openai.APIError):
            list(stream)
        assert server.process.wait(timeout=120) != 0
        assert not psutil.wait_procs(workers, timeout=30)[1]
