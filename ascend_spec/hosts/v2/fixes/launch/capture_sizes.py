"""The default capture sizes stop at 512 rows, and larger batches run outside any graph.

So do the largest batches that a token budget allows, if it is no multiple of K + 1.
"""

from vllm.config import CompilationConfig, VllmConfig

from ascend_spec.hosts.common.fixes.launch._full_batches import further_batch_sizes

RELIES_ON = (
    "vllm.config.vllm:VllmConfig._set_cudagraph_sizes",
    "vllm.config.vllm:VllmConfig._split_cudagraph_capture_sizes",
)
WITHOUT_IT = "Large batches may replay no graph: give cudagraph_capture_sizes."

_DECODE_SETTINGS = (
    "cudagraph_capture_sizes",
    "max_cudagraph_capture_size",
    "decode_cudagraph_capture_request_sizes",
    "max_decode_cudagraph_capture_requests",
    "max_decode_cudagraph_capture_tokens",
)


def choose_defaults(config: VllmConfig, given: CompilationConfig) -> None:
    compilation = config.compilation_config
    if any(getattr(given, name) is not None for name in _DECODE_SETTINGS):
        return
    if not compilation.cudagraph_capture_sizes or config.speculative_config is None:
        return
    chosen = set(compilation.decode_cudagraph_capture_request_sizes)  # type: ignore[arg-type]
    if (further := further_batch_sizes(config)) <= chosen:
        return
    for name in _DECODE_SETTINGS:  # vLLM derives the others again
        setattr(compilation, name, None)
    compilation.decode_cudagraph_capture_request_sizes = sorted(chosen | further)
    config._set_cudagraph_sizes()
