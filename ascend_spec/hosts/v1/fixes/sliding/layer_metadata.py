"""In the target's graph, a layer's attention task is updated with another layer's block table.

The host pairs tasks with the first layers of its metadata, which is ordered by KV group. A draft
layer in an earlier group than one of the target's takes that layer's place. For Gemma 4 the host
notes each task's layer by name, and here it does so for every model with several groups.
"""

from ascend_spec.hosts.common.layers import attention_backends
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.update_graph_params",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.full_graph_fia",
)


def apply_to_runner(runner: Runner) -> None:
    if len(runner.kv_cache_config.kv_cache_groups) == 1:
        return
    for backend in attention_backends(runner.vllm_config):
        backend._use_layer_aware_fia_graph_replay = True
