"""The trial step that sizes the KV cache samples one row a request, and verifies no draft.

A full batch with drafts then finds no memory, and the engine dies. Here the trial holds back what
the costliest batch takes, and the host verifies in parts that are small enough to bound it.
"""

from collections.abc import Callable
from typing import Any

import torch
from vllm.config import VllmConfig

from ascend_spec.hosts.common import sampling_memory, traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Runner

RELIES_ON = (
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner.profile_run",
    "vllm.v1.worker.gpu.spec_decode.rejection_sampler:RejectionSampler._verify_in_chunks",
)

# In float32, for a seeded request: processed, cut by top-k and top-p, and two of seeded_draws.
# The fifth is for the ops' own workspace.
_COPIES = 5


def is_needed(config: VllmConfig) -> bool:
    return sampling_memory.is_profiled(config) and traits.speculates(config)


def apply_to_models(runner: Runner) -> None:
    if runner.rejection_sampler is None:  # on an earlier stage of a pipeline
        return
    config = runner.vllm_config
    at_once = sampling_memory.rows_at_once(config, runner.device)

    def with_room(stock: Callable[..., None], *args: object, **kwargs: object) -> None:
        room = torch.empty(_worst_case(config, at_once), dtype=torch.uint8, device=runner.device)
        stock(*args, **kwargs)
        del room

    def in_smaller_parts(stock: Callable[..., object], *step: Any) -> object:
        *batch, most_rows, logprobs = step
        return stock(*batch, min(most_rows, at_once), logprobs)

    around(runner, "profile_run", with_room)
    around(runner.rejection_sampler, "_verify_in_chunks", in_smaller_parts)


def _worst_case(config: VllmConfig, at_once: int) -> int:
    """In bytes. Logits that are gathered from several ranks are held twice for a moment."""
    model, rows = config.model_config, sampling_memory.most_rows(config)
    logits = rows * model.head_dtype.itemsize
    gathering = logits * (config.parallel_config.world_size > 1)
    sampling = min(rows, at_once) * _COPIES * torch.float32.itemsize
    return (logits + max(gathering, sampling)) * model.get_vocab_size()
