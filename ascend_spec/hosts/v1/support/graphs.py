"""Graph settings with which the host itself fails, once the weights have loaded."""

from collections.abc import Iterator

from vllm.config import CompilationMode, VllmConfig

from ascend_spec.hosts.common.support import Rule


def refusals(config: VllmConfig) -> Iterator[Rule]:
    compilation = config.compilation_config
    yield (  # the runner then captures graphs, and has no registry for their attention tasks
        compilation.cudagraph_mode.has_full_cudagraphs()
        and compilation.mode != CompilationMode.VLLM_COMPILE,
        "full graphs with a compilation mode other than VLLM_COMPILE: leave the mode out",
    )
