"""The trial step that sizes the KV cache samples nothing, and has one row of logits a request.

A full batch with drafts and penalties then finds no memory, and the engine dies. Here the trial
verifies the costliest batch first. What lasts from step to step is kept while the models run.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu_input_batch import CachedRequestState

from ascend_spec.hosts.common import sampling_memory
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1 import verifier
from ascend_spec.hosts.v1.host_types import Runner
from ascend_spec.hosts.v1.verifier.grammar import Bitmasks
from ascend_spec.hosts.v1.verifier.refusals import we_verify

RELIES_ON = (
    "vllm_ascend.worker.worker:NPUWorker.determine_available_memory",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner.profile_run",
)


def is_needed(config: VllmConfig) -> bool:
    return sampling_memory.is_profiled(config) and we_verify(config)


def apply_to_models(runner: Runner) -> None:
    around(runner, "profile_run", partial(_with_the_costliest_batch, runner))


def _with_the_costliest_batch(runner: Runner, stock: Callable[[], None]) -> None:
    rows = sampling_memory.most_rows(runner.vllm_config)
    reqs = min(runner.max_num_reqs, rows)
    drafts = np.array([len(own) - 1 for own in np.array_split(range(rows), reqs)])
    on_device = partial(torch.zeros, device=runner.device)
    states = on_device(rows, runner.model_config.get_hidden_size(), dtype=runner.dtype)
    verify, logits = verifier.build(runner), runner.model.compute_logits(states)[:rows]
    requests = [_costliest_request(runner, str(number)) for number in range(reqs)]
    draft_ids = on_device(rows - reqs, dtype=torch.int32)
    masks = None
    if verifier.has_kernel(runner):
        words = on_device(rows, -(-logits.shape[1] // 32), dtype=torch.int32)
        masks = Bitmasks(words, np.arange(rows))
    verify(logits, requests, np.ones(reqs, dtype=int), drafts, draft_ids, masks)
    if not verifier.has_kernel(runner):
        # A grammar's masks are applied on the CPU, from where the logits come back in float32.
        torch.empty_like(logits, dtype=torch.float32).to(logits.dtype)
    stock()


def _costliest_request(runner: Runner, name: str) -> CachedRequestState:
    params = SamplingParams(
        temperature=0.5,
        top_k=2,
        top_p=0.5,
        min_p=0.1,
        logit_bias={0: 1},
        allowed_token_ids=[0],
        repetition_penalty=2,
        frequency_penalty=1,
        presence_penalty=1,
        logprobs=runner.model_config.max_logprobs,
    )
    unused: dict[str, Any] = {"mm_features": (), "generator": None, "block_ids": ()}
    return CachedRequestState(
        name, [0], sampling_params=params, num_computed_tokens=0, output_token_ids=[], **unused
    )
