"""The type of the KV cache, and the size of its blocks."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.support import Rule

BACKEND_BLOCK = 128  # get_supported_kernel_block_sizes, of all three backends


def refusals(config: VllmConfig) -> Iterator[Rule]:
    given, own = config.cache_config.cache_dtype, str(config.model_config.dtype)
    yield (  # AscendAttentionBackendImpl stores kv_cache_dtype, and never reads it
        given not in ("auto", own.removeprefix("torch.")),
        f"--kv-cache-dtype {given}: the host's attention on an A2 or A3 does not convert the cache "
        "to the model's type. Leave it out",
    )
    yield (  # _forward_c8_decode attends with query[:batch_size]
        getattr(config.quant_config, "enable_c8_quant", False) and traits.speculates(config),
        "a checkpoint whose kv_cache_type is C8: the host's attention over that 8-bit cache takes "
        "one row for each decoding request, so it cannot verify drafts",
    )
    yield from _block_rules(config)


def _block_rules(config: VllmConfig) -> Iterator[Rule]:
    if hasattr(config.model_config.hf_text_config, "compress_ratios"):  # it has another backend
        return
    size, run = config.cache_config.block_size, config.parallel_config.cp_kv_cache_interleave_size
    yield (
        size % BACKEND_BLOCK,
        f"--block-size {size}: attention on the NPU needs a multiple of {BACKEND_BLOCK}",
    )
    yield (
        size > BACKEND_BLOCK and traits.has_latents(config),
        f"--block-size {size}: attention for an MLA target needs {BACKEND_BLOCK}",
    )
    yield (
        traits.splits_context(config) and BACKEND_BLOCK % run,
        f"--cp-kv-cache-interleave-size {run}: it must divide {BACKEND_BLOCK}, which is the size "
        "of the blocks that attention reads, whatever --block-size is",
    )
