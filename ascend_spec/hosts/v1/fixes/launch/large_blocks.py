"""With a `--block-size` above 128, attention reads other slots than those that were written.

The host splits each block into the backend's own of 128 tokens, and numbers the block table so.
But it leaves the cache in the shape of the large blocks, from which attention takes their size.
Here each layer sees the same memory as small blocks. A KV connector still sees large ones.
"""

from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention

from ascend_spec.hosts.v1.host_types import Runner
from ascend_spec.hosts.v1.support.kv_cache import BACKEND_BLOCK

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._reshape_kv_cache_tensors",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackend.get_supported_kernel_block_sizes",
)


def is_needed(config: VllmConfig) -> bool:
    return config.cache_config.block_size > BACKEND_BLOCK


def apply_to_runner(runner: Runner) -> None:
    for layer in get_layers_from_vllm_config(runner.vllm_config, Attention).values():
        layer.kv_cache = tuple(  # type: ignore[assignment]  # keys and values, each [blocks, tokens, heads, head size]
            cache.view(-1, BACKEND_BLOCK, *cache.shape[2:]) for cache in layer.kv_cache
        )
