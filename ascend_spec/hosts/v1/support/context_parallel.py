"""PCP and DCP."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.support import Rule


def refusals(config: VllmConfig) -> Iterator[Rule]:
    if not traits.splits_context(config):
        return
    model, scheduler = config.model_config, config.scheduler_config
    # AscendAttentionCPImpl is given the window, and passes it to no op.
    yield model.get_sliding_window(), "context parallelism with sliding-window attention"
    yield (  # the backend would not attend to a cached prefix
        config.cache_config.enable_prefix_caching and not scheduler.enable_chunked_prefill,
        "context parallelism with prefix caching but no chunked prefill: enable chunked prefill",
    )
    yield (  # the backend's mask is that long, and has to cover a block
        model.max_model_len < config.cache_config.block_size,
        f"context parallelism with --max-model-len below {config.cache_config.block_size}",
    )
    # Below this, padding the prompts can give a rank more rows than the target is compiled for.
    rows = scheduler.max_num_seqs * max(config.num_speculative_tokens + 1, 3)
    yield (
        traits.splits_prompts(config) and scheduler.max_num_batched_tokens < rows,
        f"prefill context parallelism with --max-num-batched-tokens below {rows}: raise it, or "
        "lower --max-num-seqs",
    )
