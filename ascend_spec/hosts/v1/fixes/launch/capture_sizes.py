"""The default capture sizes stop short of a full batch, whose steps then run outside any graph.

They are 1, 2, 4 and multiples of 8, up to 512 rows, and a size that is no multiple of K + 1 is
rounded up or dropped. So five requests at K=2 have 15 rows, and the largest graph has 6.
"""

from vllm.config import CompilationConfig, VllmConfig

from ascend_spec.hosts.common.fixes.launch._full_batches import further_batch_sizes

RELIES_ON = (
    "vllm.config.vllm:VllmConfig._set_cudagraph_sizes",
    "vllm.config.compilation:CompilationConfig.adjust_cudagraph_sizes_for_spec_decode",
)
WITHOUT_IT = "Large batches may replay no graph: give cudagraph_capture_sizes."


def choose_defaults(config: VllmConfig, given: CompilationConfig) -> None:
    compilation = config.compilation_config
    if given.cudagraph_capture_sizes or given.max_cudagraph_capture_size:
        return
    if not compilation.cudagraph_capture_sizes or config.speculative_config is None:
        return
    rows = config.speculative_config.num_speculative_tokens + 1  # of one request
    further = (requests * rows for requests in further_batch_sizes(config))
    sizes = {*compilation.cudagraph_capture_sizes, *further}
    compilation.cudagraph_capture_sizes = sorted(sizes)
    compilation.max_cudagraph_capture_size = max(sizes)
