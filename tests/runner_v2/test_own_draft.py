"""The recipe of docs/drafts.md, with the real speculators and a published target, at a toy size."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from demo.server import PROMPTS, running, serve, target_folder
from tests.tools.conftest import tool  # noqa: F401  (a fixture)

# ruff: noqa: F811

pytestmark = [pytest.mark.slow, pytest.mark.emulated, pytest.mark.timeout(3600)]

PAGE = Path(__file__).parents[2] / "docs/drafts.md"
TRAINER = Path(__file__).with_name("train_on_the_emulator.py")
# What the host's own packages leave to be installed.
PACKAGES = "speculators==0.9.0 hs-connectors==0.9.0 datasets==5.1.0 pydantic-settings python-dotenv"
PACKAGES += " dill multiprocess xxhash"
SMALL_SERVER = "--max-model-len 256 --max-num-seqs 8 --max-num-batched-tokens 256 --enforce-eager"
SMALL_SERVER += " --kv-cache-memory-bytes 268435456"
SMALL_TRAINING = "--epochs 1 --total-seq-len 64 --num-workers 1 --loss-implementation eager"
SMALL_TRAINING += " --hidden-states-dtype float32 --optimizer adamw"
NO_WINDOW = ["--full-attention-indices", "0"]


def recipe(target):
    script = re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1].replace("\\\n", "")
    commands = re.split(r"\n(?=\w)", script.replace("TARGET", target))
    return [shlex.split(command) for command in commands]


@pytest.fixture
def speculators(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    install = ["pip", "install", "--no-deps", "--target", "site", *PACKAGES.split()]
    subprocess.run([sys.executable, "-m", *install], check=True)
    path = os.pathsep.join([str(tmp_path / "site"), os.environ["PYTHONPATH"]])
    environment = os.environ | {"PYTHONPATH": path, "TORCHDYNAMO_DISABLE": "1"}

    def run(words, more=""):
        assert words[0] == "speculators"
        command = [sys.executable, TRAINER, *words[1:], *more.split()]
        subprocess.run(command, env=environment, check=True)

    return run


def test_a_draft_that_speculators_has_trained_is_served(speculators, tool, tmp_path):
    target = target_folder("HuggingFaceTB/SmolLM2-360M-Instruct")
    answering, answer, prepare, extracting, extract, train = recipe(target)
    Path("prompts.jsonl").write_text("\n".join(json.dumps({"prompt": p}) for p in PROMPTS[:8]))
    with running([*answering[2:], *SMALL_SERVER.split()], tmp_path / "log") as server:
        speculators(answer, f"--endpoint {server.url}/v1/chat/completions --max-tokens 8")
    speculators(prepare, "--num-preprocessing-workers 1")
    with running([*extracting[2:], *SMALL_SERVER.split()], tmp_path / "log") as server:
        speculators(extract, f"--endpoint {server.url}/v1")
    assert train[-2:] == NO_WINDOW
    answers = []
    for words, drafter in ((train, "ascend-spec"), (train[:-2], "the host's own loop")):
        speculators(words, SMALL_TRAINING)
        draft = Path("checkpoints").rename(tmp_path / str(len(words))) / "checkpoint_best"
        code, text = tool("check", "--model", target, "--draft", draft, "--max-model-len", 512)
        assert code == 0, text
        flags = ["--enforce-eager", "--dtype", "float32"]
        with serve(tmp_path / "log", flags, target, draft) as server:
            request = {"model": target, "max_tokens": 8, "temperature": 0}
            request["messages"] = [{"role": "user", "content": PROMPTS[0]}]
            request["extra_body"] = {"vllm_xargs": {"ascend_spec_steps": 1}}  # so that K is fixed
            answers.append(
                server.client.chat.completions.create(**request).choices[0].message.content
            )
            assert server.acceptance().steps > 0
        assert f"Drafting with {drafter}" in (tmp_path / "log").read_text()
    assert answers[0] == answers[1] != ""
