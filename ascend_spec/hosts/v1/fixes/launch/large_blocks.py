"""With a `--block-size` above 128, attention reads other slots than those that were written.

The host splits each block into the backend's own of 128 tokens, and numbers the block table so.
But it leaves the cache in the shape of the large blocks, from which attention takes their size.
Here each layer sees the same memory as small blocks. A KV connector still sees large ones.
"""

from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention

from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._reshape_kv_cache_tensors": "8a80801b",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackend.get_supported_kernel_block_sizes": "cf11c2fa",
}

BACKEND_BLOCK = 128


def apply_to_front_end(config: VllmConfig) -> None:
    size, parallel = config.cache_config.block_size, config.parallel_config
    if size % BACKEND_BLOCK:
        raise UnsupportedSetup(
            f"--block-size {size}: attention on the NPU needs a multiple of {BACKEND_BLOCK}."
        )
    if size > BACKEND_BLOCK and config.model_config.use_mla:
        raise UnsupportedSetup(
            f"--block-size {size}: attention for an MLA target needs {BACKEND_BLOCK}."
        )
    ranks = parallel.prefill_context_parallel_size * parallel.decode_context_parallel_size
    if ranks > 1 and BACKEND_BLOCK % (run := parallel.cp_kv_cache_interleave_size):
        raise UnsupportedSetup(
            f"--cp-kv-cache-interleave-size {run}: it must divide {BACKEND_BLOCK}, which is the "
            "size of the blocks that attention reads, whatever --block-size is."
        )


def is_needed(runner: Runner) -> bool:
    return runner.cache_config.block_size > BACKEND_BLOCK


def apply_to_runner(runner: Runner) -> None:
    for layer in get_layers_from_vllm_config(runner.vllm_config, Attention).values():
        layer.kv_cache = tuple(  # keys and values, each [blocks, tokens, heads, head size]
            cache.view(-1, BACKEND_BLOCK, *cache.shape[2:]) for cache in layer.kv_cache
        )
