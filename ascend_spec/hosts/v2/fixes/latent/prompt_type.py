"""MLA rounds a prompt to bfloat16, whatever the model's type.

It then reads the earlier chunks' keys from the cache into a buffer of that type, which the op
refuses. Here a prompt is attended to in the model's own type.
"""

from functools import partial

import torch
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.fixes.latent._own_type import attend
from ascend_spec.hosts.common.layers import latent_backends
from ascend_spec.hosts.v2.host_types import Runner

RELIES_ON = ("vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_prefill",)


def is_needed(config: VllmConfig) -> bool:
    return traits.has_latents(config) and config.model_config.dtype != torch.bfloat16


def apply_to_runner(runner: Runner) -> None:
    for backend in latent_backends(runner.vllm_config):
        backend._forward_prefill = partial(attend, backend)
