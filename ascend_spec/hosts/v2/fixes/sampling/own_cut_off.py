"""The host applies top_k and top_p by sorting the vocabulary.

With the option `sampling_kernel`, our kernel finds the cut-off in its place. The host still draws.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.logger import logger

from ascend_spec.config import Options
from ascend_spec.hosts.common import kernels
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Runner
from ascend_spec.ops import sampling
from ascend_spec_graph.patching import temporarily

RELIES_ON = (
    "vllm.v1.worker.gpu.sample.sampler:Sampler.sample",
    "vllm.v1.worker.gpu.sample.states:SamplingStates.apply_top_k_top_p",
)


def is_needed(config: VllmConfig) -> bool:
    return bool(Options.parse(config.additional_config).sampling_kernel)


def apply_to_models(runner: Runner) -> None:
    from vllm.v1.worker.gpu.sample import sampler, states

    kernels.test_sampling(runner.vllm_config)
    neutral = torch.tensor([sampling.Setting()], dtype=torch.float32).to(runner.device)

    def cut_off(logits: Tensor, k: Tensor | None, p: Tensor | None, **hints: object) -> Tensor:
        if k is None and p is None:
            return logits
        settings = neutral.repeat(len(logits), 1)
        for name, values in (("top_k", k), ("top_p", p)):
            if values is not None:
                settings[:, sampling.Setting._fields.index(name)].copy_(values)
        return sampling.cut_off(logits, settings).to(logits.dtype)

    def sample(stock: Callable[..., object], *args: object, **kwargs: object) -> object:
        with (
            temporarily(states, "apply_top_k_top_p", cut_off),
            temporarily(sampler, "apply_top_k_top_p", cut_off),
        ):
            return stock(*args, **kwargs)

    around(runner, "sample", sample)
    logger.info("top_k and top_p are applied by ascend-spec's kernel.")
