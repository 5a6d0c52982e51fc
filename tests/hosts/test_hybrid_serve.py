"""A tiny Qwen3.5, launched as its recipe says."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from demo.server import serve
from tests.contract.rows.hybrid import Hybrid
from tests.harness.compare import TOLERANCE
from tests.harness.workloads import prompt

SETUP = Hybrid(family="qwen3_5", dtype="bfloat16")


@pytest.mark.slow
@pytest.mark.emulated
def test_vllm_serve_drafts_from_the_graph(tmp_path, tiny_pair):
    target, _ = tiny_pair(SETUP)
    speculation = json.dumps({"method": "qwen3_5_mtp", "num_speculative_tokens": 3})
    flags = ["--speculative-config", speculation, "--max-model-len", str(SETUP.max_len)]
    flags += ["--max-num-seqs", "4", "--enable-prefix-caching"]
    prompts = [prompt(length) for length in (4, 40, 250)]  # the last decodes past a block's end

    with serve(tmp_path / "log", flags, str(target), positions=0) as server:

        def complete(tokens):
            options = {"return_token_ids": True, "ignore_eos": True}
            reply = server.client.completions.create(
                model=str(target), prompt=tokens, max_tokens=24, temperature=0, extra_body=options
            )
            return reply.choices[0].token_ids

        with ThreadPoolExecutor(len(prompts)) as pool:
            outputs = list(pool.map(complete, prompts))
        assert server.draft_steps("graph") > server.draft_steps("eager") > 0
        assert server.acceptance().length > 1.3

    reference = SETUP.reference(target, target)
    for tokens, output in zip(prompts, outputs, strict=True):
        logits = reference.run_target(tokens + output[:-1])[0][len(tokens) - 1 :]
        behind = logits.max(-1).values - logits[range(len(output)), output]
        assert behind.max() < TOLERANCE[SETUP.dtype]
