"""Draws the flags of a server."""

import json
import os
import random
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from transformers import AutoTokenizer

from demo.server import serve
from tests.differential.cases import CONTEXT, MODEL

TEMPLATE = (
    "{% for message in messages %}{{ message.content }}{% endfor %}"
    "{% if enable_thinking is defined and not enable_thinking %}</think>{% endif %}"
)
MODES = ["FULL_DECODE_ONLY", "FULL_AND_PIECEWISE", "NONE", "PIECEWISE"]
ENVIRONMENT = {
    "VLLM_SERVER_DEV_MODE": "1",  # opens the routes that reset, pause and call workers
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # saves importing vLLM again in each process
    "VLLM_MAX_STOP_STRINGS": "40",  # vLLM 0.35 would take only 4
}


def chatting_copy(target, folder):
    """The tiny target, with a chat template that can end reasoning in the prompt."""
    shutil.copytree(target, folder)
    tokenizer = AutoTokenizer.from_pretrained(target)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


@dataclass(frozen=True)
class Launch:
    k: int = 2  # 0 is neither speculation nor the plugin
    max_num_seqs: int = 5
    token_budget: int = 64
    capture_sizes: tuple = ()  # else the default ones
    block_size: int = 128
    mode: str = "FULL_DECODE_ONLY"
    asynchronous: bool = True
    policy: str = "priority"
    pcp: int = 1
    method: str = "eagle3"
    state_groups: int = 0  # of a hybrid target

    @classmethod
    def draw(cls, seed, pcp):
        """Some settings take turns, so that a few launches have them all."""
        rng = random.Random(f"{seed}/{pcp}")
        k, seqs = rng.choice([1, 2, 3, 4, 5, 7]), rng.choice([29, 40, 53, 64])
        block_size = 256 if seed % 3 == 1 else 128
        budgets = [150, 300, 512] if block_size == 128 else [CONTEXT, 512]  # no chunks then
        return cls(
            k=k,
            max_num_seqs=seqs,
            token_budget=max(rng.choice(budgets), seqs * max(k + 1, 3)),
            capture_sizes=rng.choice([(), (2 * (k + 1), seqs * (k + 1)), (k + 1, 5 * (k + 1))]),
            block_size=block_size,
            mode=MODES[seed % len(MODES)],
            asynchronous=seed % 5 != 2,
            policy=rng.choice(["fcfs", "priority"]),
            pcp=pcp,
        )

    @property
    def full_batch(self):
        """Its rows, while it decodes."""
        return self.max_num_seqs * (self.k + 1)

    @property
    def blocks(self):
        """One of keys for each request, and vLLM's spare one. So growing means preemption."""
        return max(self.max_num_seqs, 3) + 1 + self.state_groups * (self.full_batch + 1)

    def flags(self):
        graphs = {"cudagraph_mode": self.mode}
        if self.capture_sizes:
            graphs["cudagraph_capture_sizes"] = self.capture_sizes
        values = {
            "served-model-name": MODEL,
            "dtype": "float32",
            "max-model-len": CONTEXT,
            "max-num-seqs": self.max_num_seqs,
            "max-num-batched-tokens": self.token_budget,
            "block-size": self.block_size,
            "num-gpu-blocks-override": self.blocks,
            "compilation-config": json.dumps(graphs),
            "scheduling-policy": self.policy,
            "prefill-context-parallel-size": self.pcp,
            "reasoning-parser": "qwen3",
            "tool-call-parser": "hermes",
            "worker-extension-cls": "tests.differential.inside.Gauge",
        }
        flags = [f"--{name}={value}" for name, value in values.items()]
        flags += ["--enable-auto-tool-choice", "--disable-uvicorn-access-log"]
        flags += ["--async-scheduling" if self.asynchronous else "--no-async-scheduling"]
        if self.mode == "NONE":
            flags += ["--enforce-eager"]
        if self.block_size != 128:  # else vllm-ascend sets it back to 128
            flags += ["--no-enable-prefix-caching", "--no-enable-chunked-prefill"]
        if not self.k:
            flags += ["--middleware=tests.differential.inside.NeverBehind"]
            flags += ["--no-enable-prefix-caching"]
        return flags

    @contextmanager
    def serve(self, pair, log):
        target, draft = pair
        options = {"plugin": self.k > 0, "positions": self.k, "method": self.method}
        with (
            patch.dict(os.environ, ENVIRONMENT),
            serve(log, self.flags(), str(target), draft, **options) as server,
        ):
            yield server


PLAIN = Launch(k=0, max_num_seqs=8, token_budget=512, mode="NONE", asynchronous=False)
