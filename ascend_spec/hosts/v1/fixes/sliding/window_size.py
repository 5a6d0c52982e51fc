"""A layer with a window of W tokens attends to W + 1 keys.

The window counts the token itself. The host passes it as the op's `pre_tokens`, which does not.
"""

from ascend_spec.hosts.v1.fixes.seams import attention_backends
from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward_fused_infer_attention": "5430c440",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.full_graph_fia": "ccb969bf",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.full_graph_fia_v2": "494efe14",
}


def apply_to_runner(runner: Runner) -> None:
    for backend in attention_backends(runner):
        if backend.sliding_window is not None:
            backend.sliding_window -= 1  # the KV cache goes by the layer's own copy
