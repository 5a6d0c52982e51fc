"""The speculative config, and the graph mode."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common.refusals import speculation_rules
from ascend_spec.hosts.v1.support import ONLY_VALUES, Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    yield from speculation_rules(config, ONLY_VALUES)
    yield (
        config.compilation_config.cudagraph_mode.name == "FULL",
        "cudagraph_mode=FULL, in which the host has no graphs for decode steps alone, and so the "
        "draft would have none: use FULL_AND_PIECEWISE or FULL_DECODE_ONLY",
    )
