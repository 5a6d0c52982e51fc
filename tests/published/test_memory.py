"""A launch with default memory use has room for its costliest batch."""

import json

import openai
import pytest
from torch.nn.functional import pad

from ascend_spec.emulator.launcher import MEMORY_VARIABLE
from ascend_spec.reference.tiny_models import VOCAB
from demo.server import running
from tests.harness.engine import PROBE, RUNNER_V2, WITHOUT_FIX, Setup
from tests.harness.workloads import prompt
from tests.models.experts import change_config, change_weights

pytestmark = pytest.mark.emulated
slow = pytest.mark.slow

QWENS_VOCAB = 152_064
COSTLIEST = {"temperature": 0.8, "top_p": 0.9, "frequency_penalty": 0.5, "logprobs": 5, "seed": 1}
COSTLIEST["extra_body"] = {"top_k": 20, "repetition_penalty": 1.2, "ignore_eos": True}


@pytest.fixture(scope="module")
def wide_pair(tmp_path_factory):
    def widen(weights):
        for name in ("model.embed_tokens.weight", "lm_head.weight"):
            weights[name] = pad(weights[name], (0, 0, 0, QWENS_VOCAB - VOCAB))

    target, draft = Setup().build(tmp_path_factory.mktemp("wide"))
    change_weights(target, widen)
    for folder in (target, draft):
        change_config(folder, vocab_size=QWENS_VOCAB)
    return target, draft


@pytest.fixture
def serve_a_full_batch(wide_pair, tmp_path, monkeypatch):
    def serve(requests, *flags, without_fix=""):
        monkeypatch.setenv(MEMORY_VARIABLE, "2")
        monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")
        monkeypatch.setenv(WITHOUT_FIX, without_fix)
        target, draft = map(str, wide_pair)
        speculation = {"method": "eagle3", "model": draft, "num_speculative_tokens": 3}
        words = [target, "--speculative-config", json.dumps(speculation), "--enforce-eager"]
        words += ["--additional-config", '{"ascend_spec": {"enabled": true}}', *flags]
        words += ["--dtype", "float32", "--worker-extension-cls", PROBE]
        prompts = [prompt(5, seed) for seed in range(requests)]
        with running(words, tmp_path / "log") as server:
            ask = server.client.completions.create
            return ask(
                model=target, prompt=prompts, max_tokens=4, **COSTLIEST
            ).usage.completion_tokens

    return serve


@pytest.mark.parametrize(
    ("requests", "flags"),
    [
        pytest.param(16, ("--max-num-seqs", "16"), marks=[slow] * RUNNER_V2),
        pytest.param(64, ("--max-num-seqs", "64"), marks=slow),
        pytest.param(16, (), marks=slow),
    ],
)
def test_a_full_batch_finds_room(serve_a_full_batch, requests, flags):
    assert serve_a_full_batch(requests, *flags) == 4 * requests


@slow
def test_the_engine_dies_without_sampling_room(serve_a_full_batch, tmp_path):
    requests = 64 if RUNNER_V2 else 16
    with pytest.raises((openai.APIError, RuntimeError)):
        serve_a_full_batch(requests, "--max-num-seqs", str(requests), without_fix="sampling_room")
    assert "out of memory" in (tmp_path / "log").read_text()
