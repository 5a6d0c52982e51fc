"""MLA rounds a prompt's queries to bfloat16, whatever the model's type.

It then reads the earlier chunks' keys from the cache into a buffer of that type, which the op
refuses. Here a prompt is attended to in the model's own type, as the host does under PCP.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.fixes.latent._own_type import attend
from ascend_spec.hosts.common.layers import latent_backends
from ascend_spec.hosts.v1.host_types import Runner

if TYPE_CHECKING:
    from vllm_ascend.attention.mla_v1 import AscendMLAImpl

RELIES_ON = ("vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_prefill",)


def is_needed(config: VllmConfig) -> bool:
    return (
        traits.has_latents(config)
        and config.model_config.dtype != torch.bfloat16
        and not traits.splits_prompts(config)
    )


def apply_to_runner(runner: Runner) -> None:
    for backend in latent_backends(runner.vllm_config):
        backend._forward_prefill = partial(_attend, backend)


def _attend(backend: "AscendMLAImpl", *prompt: Any) -> Tensor:
    from vllm_ascend.memcache_comm_fence import record_attention_compute_start

    record_attention_compute_start()
    return attend(backend, *prompt)
