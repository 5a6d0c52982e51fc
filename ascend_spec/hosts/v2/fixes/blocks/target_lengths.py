"""With a block draft, the target's metadata waits for lengths that the CPU already has.

The backend goes by the method, and so treats the target as it must treat the draft. The CPU's
lengths are exact wherever the runner has fetched the accepted counts. Elsewhere they are bounds.
"""

from collections.abc import Callable
from functools import partial

from vllm.config import VllmConfig

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.builders import plain_builders
from ascend_spec.hosts.v2.host_types import Runner
from ascend_spec_graph.patching import temporarily

RELIES_ON = (
    "vllm_ascend.attention.attention_v1:AscendAttentionMetadataBuilder.build",
    "vllm_ascend.attention.utils:_select_seq_lens",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner._update_seq_lens_cpu",
)
WITHOUT_IT = "Each step waits for the device once more."


def is_needed(config: VllmConfig) -> bool:
    """Adaptive verification cuts the lengths on the device."""
    spec = config.speculative_config
    if spec is None or spec.enable_adaptive_verification:
        return False
    return spec.speculator_config.parallel_drafting


def apply_to_runner(runner: Runner) -> None:
    def build(
        builder: object, stock: Callable[..., object], *args: object, **step: object
    ) -> object:
        if runner._can_skip_spec_cpu_length_sync():
            return stock(*args, **step)
        with temporarily(builder, "speculative_config", None):
            return stock(*args, **step)

    for builder in plain_builders(runner.attn_groups):
        around(builder, "build", partial(build, builder))
