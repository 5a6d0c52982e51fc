"""The speculative config, and the graph mode."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.config import MAX_POSITIONS
from ascend_spec.hosts.v1.support import ONLY_VALUES, Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    spec = config.speculative_config
    yield (
        spec.num_speculative_tokens > MAX_POSITIONS,
        f"num_speculative_tokens={spec.num_speculative_tokens}: the limit is {MAX_POSITIONS}",
    )
    for name, supported in ONLY_VALUES.items():
        value = getattr(spec, name)
        yield value != supported, f"{name}={value!r} in the speculative config: leave it out"
    yield (
        config.compilation_config.cudagraph_mode.name == "FULL",
        "cudagraph_mode=FULL, in which the host has no graphs for decode steps alone, and so the "
        "draft would have none: use FULL_AND_PIECEWISE or FULL_DECODE_ONLY",
    )
