"""An image encoder hands attention slices of one projection, which the op's documents forbid.

Heads of 65 to 127 values escape, as the host pads them. Qwen3-VL's small encoders have 64.
"""

from collections.abc import Callable

from torch import Tensor
from vllm.config import VllmConfig
from vllm_ascend.ops.mm_encoder_attention import AscendMMEncoderAttention

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.ops.mm_encoder_attention:AscendMMEncoderAttention._run_vit_fia",)


def is_needed(config: VllmConfig) -> bool:
    return config.model_config.is_multimodal_model


def apply_to_models(runner: Runner) -> None:
    for module in runner.get_model().modules():
        if isinstance(module, AscendMMEncoderAttention):
            around(module, "_run_vit_fia", _attend)


def _attend(
    stock: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor, *lengths: list[int]
) -> Tensor:
    return stock(query.contiguous(), key.contiguous(), value.contiguous(), *lengths)
