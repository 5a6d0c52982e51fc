"""MLA rounds a prompt to bfloat16, whatever the model's type.

It then reads the earlier chunks' keys from the cache into a buffer of that type, which the op
refuses. Here a prompt is attended to in the model's own type.
"""

from functools import partial

import torch
from vllm.config import get_layers_from_vllm_config
from vllm.model_executor.layers.attention import MLAAttention

from ascend_spec.hosts.common.fixes.latent._own_type import attend
from ascend_spec.hosts.v2.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_prefill": "ff166e0e",
}


def is_needed(runner: Runner) -> bool:
    return runner.dtype != torch.bfloat16


def apply_to_runner(runner: Runner) -> None:
    for layer in get_layers_from_vllm_config(runner.vllm_config, MLAAttention).values():
        layer.impl._forward_prefill = partial(attend, layer.impl)
