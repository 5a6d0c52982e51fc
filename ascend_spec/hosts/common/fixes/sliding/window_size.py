"""A layer with a window of W tokens attends to W + 1 keys.

The window counts the token itself. The host passes it as the op's `pre_tokens`, which does not.
"""

from typing import Any

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import plain_decoder_backends

RELIES_ON = (
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl._get_fia_mask_params",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward_fused_infer_attention",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.full_graph_fia",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.full_graph_fia_v2",
)


def is_needed(config: VllmConfig) -> bool:
    """The host counts a diffusion model's window in another way."""
    return traits.slides(config) and not getattr(config.model_config, "is_diffusion", False)


def apply_to_runner(runner: Any) -> None:
    for backend in plain_decoder_backends(runner):
        if backend.sliding_window is not None:
            backend.sliding_window -= 1  # the KV cache goes by the layer's own copy
