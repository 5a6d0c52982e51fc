"""A block draft's causal layer with a window of W tokens attends to W + 1 keys.

See common/fixes/sliding/window_size.py. The host counts a window that looks both ways rightly.
"""

from vllm_ascend.attention.attention_v1 import AscendAttentionBackendImpl

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import block_layers
from ascend_spec.hosts.v2.host_types import Runner

RELIES_ON = ("vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl._get_fia_mask_params",)
WITHOUT_IT = "A block draft's causal window has one key too many."
is_needed = traits.drafts_blocks


def apply_to_runner(runner: Runner) -> None:
    for layer in block_layers(runner):
        backend = layer.attn.impl
        if layer.causal and layer.sliding_window and type(backend) is AscendAttentionBackendImpl:
            backend.sliding_window = layer.sliding_window - 1
