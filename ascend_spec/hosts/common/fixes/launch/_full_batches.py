"""The batch sizes that need a decode graph, beyond those that the host chooses."""

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits

# Past the host's largest size, each graph has at most this many times the rows of the one before.
# An NPU has streams for only so many graphs.
GROWTH = 1.25


def further_batch_sizes(config: VllmConfig) -> set[int]:
    """In requests, up to a full batch or the token budget."""
    full, rows = traits.most_decodes(config), config.num_speculative_tokens + 1
    sizes, requests = {full} - {0}, config.compilation_config.max_cudagraph_capture_size // rows
    while (requests := max(int(requests * GROWTH), requests + 8)) < full:
        sizes.add(requests)
    return sizes
