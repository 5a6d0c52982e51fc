"""A layer with a window of W tokens attends to W + 1 keys.

The window counts the token itself. The host passes it as the op's `pre_tokens`, which does not.
"""

from typing import Any

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import attention_backends

RELIES_ON = (
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl._get_fia_mask_params",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward_fused_infer_attention",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.full_graph_fia",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.full_graph_fia_v2",
)

is_needed = traits.slides


def apply_to_runner(runner: Any) -> None:
    for backend in attention_backends(runner.vllm_config):
        if backend.sliding_window is not None:
            backend.sliding_window -= 1  # the KV cache goes by the layer's own copy
