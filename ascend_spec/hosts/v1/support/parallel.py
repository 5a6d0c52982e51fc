"""Parallelism, other than that of the context."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    parallel = config.parallel_config
    yield parallel.pipeline_parallel_size > 1, "--pipeline-parallel-size above 1"
    yield parallel.use_ubatching, "--enable-dbo and micro-batches"
    yield (
        config.speculative_config.draft_tensor_parallel_size != parallel.tensor_parallel_size,
        "a draft_tensor_parallel_size other than the target's: leave it out",
    )
