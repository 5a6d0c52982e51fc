"""A seeded answer depends on which of its positions had a draft, and so on other requests.

The host draws a token in one way where it verifies a draft, and in another where there is none.
A preemption, a cache reset or a full token budget moves those places. Here each row of a seeded
request is drawn as it is without speculation, and the verifier sees that token as the only possible
one. So it accepts the drafts that match.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.utils.torch_utils import async_tensor_h2d

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Runner
from ascend_spec_graph.patching import temporarily

RELIES_ON = (
    "vllm.v1.worker.gpu.spec_decode.rejection_sampler:RejectionSampler._verify",
    "vllm.v1.worker.gpu.sample.sampler:Sampler.sample",
)

Verdict = tuple[Tensor, Tensor, Tensor]  # processed logits, tokens, and how many each request has


def is_needed(config: VllmConfig) -> bool:
    """Forced acceptance and watermarks do not give the model's own answer in any case."""
    spec = config.speculative_config
    is_plain = spec is not None and spec.rejection_sample_method != "synthetic"
    return is_plain and config.watermark_config is None


def apply_to_runner(runner: Runner) -> None:
    if runner.rejection_sampler is None:  # on an earlier stage of a pipeline
        return
    sampler = runner.rejection_sampler.sampler
    states = sampler.sampling_states

    def verify(stock: Callable[..., Verdict], logits: Tensor, *batch: Any) -> Verdict:
        _, input_ids, positions, _, slots, slots_cpu, row_slots, offsets, lengths_cpu = batch
        is_seeded_cpu = states.seeds_set & (states.temperature.np != 0)  # by slot
        if not is_seeded_cpu[slots_cpu].any():
            return stock(logits, *batch)
        rows = (row_slots, slots, slots_cpu, positions, input_ids, offsets, lengths_cpu)
        drawn, processed = sampler.sample(logits, *rows, return_logprobs=True)
        certain = torch.full_like(processed, -torch.inf).scatter_(1, drawn[:, None], 0.0)
        is_seeded = async_tensor_h2d(is_seeded_cpu, logits.device)[row_slots]
        narrowed = torch.where(is_seeded[:, None], certain, processed)
        with temporarily(sampler, "apply_sampling_params", lambda *_: narrowed):
            _, tokens, counts = stock(logits, *batch)
        return processed, tokens, counts

    around(runner.rejection_sampler, "_verify", verify)
