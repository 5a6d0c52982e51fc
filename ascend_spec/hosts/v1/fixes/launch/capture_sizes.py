"""The default capture sizes stop short of a full batch, whose steps then run outside any graph.

They are 1, 2, 4 and multiples of 8, up to 512 rows, and a size that is no multiple of K + 1 is
rounded up or dropped. So five requests at K=2 have 15 rows, and the largest graph has 6.
"""

from vllm.config import CompilationConfig, VllmConfig

WRITTEN_FOR = {
    "vllm.config.vllm:VllmConfig._set_cudagraph_sizes": "7a139cda",
    "vllm.config.compilation:CompilationConfig.adjust_cudagraph_sizes_for_spec_decode": "26a3d379",
}

# Past the host's largest size, each graph has at most this many times the rows of the one before.
# An NPU has streams for only so many graphs.
GROWTH = 1.25


def choose_defaults(config: VllmConfig, given: CompilationConfig) -> None:
    compilation, scheduling = config.compilation_config, config.scheduler_config
    if given.cudagraph_capture_sizes or given.max_cudagraph_capture_size:
        return
    if not compilation.cudagraph_capture_sizes or config.speculative_config is None:
        return
    rows = config.speculative_config.num_speculative_tokens + 1  # of one request
    full = min(scheduling.max_num_seqs, scheduling.max_num_batched_tokens // rows)
    sizes = {*compilation.cudagraph_capture_sizes, full * rows} - {0}
    requests = compilation.max_cudagraph_capture_size // rows
    while (requests := max(int(requests * GROWTH), requests + 8)) < full:
        sizes.add(requests * rows)
    compilation.cudagraph_capture_sizes = sorted(sizes)
    compilation.max_cudagraph_capture_size = max(sizes)
