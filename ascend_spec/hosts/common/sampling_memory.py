"""How much of a batch is sampled at once. Sampling makes several float32 copies of its rows."""

import torch
from vllm.config import VllmConfig

_SHARE_OF_THE_CARD = 256
_SMALLEST_COPY = 2**26  # bytes


def rows_at_once(config: VllmConfig, device: torch.device) -> int:
    """On a card of 64 GiB, 441 rows of a vocabulary of 152,064."""
    card = torch.get_device_module(device).get_device_properties(device).total_memory
    copy = max(card // _SHARE_OF_THE_CARD, _SMALLEST_COPY)
    row = config.model_config.get_vocab_size() * torch.float32.itemsize
    return max(copy // row, config.num_speculative_tokens + 1)


def most_rows(config: VllmConfig) -> int:
    scheduling = config.scheduler_config
    verified = scheduling.max_num_seqs * (config.num_speculative_tokens + 1)
    return min(verified, scheduling.max_num_batched_tokens)


def is_profiled(config: VllmConfig) -> bool:
    """Whether the KV cache gets what a trial step leaves over."""
    return not config.cache_config.kv_cache_memory_bytes
