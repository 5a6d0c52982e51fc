"""For DSpark on GLM, the host never waits, and the block attends to the keys of rejected drafts.

That is its choice of speed over acceptance, so it stands unless `wait_for_lengths` is given.
"""

from collections.abc import Callable
from copy import copy

from vllm.config import VllmConfig
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata

from ascend_spec.config import Options
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2 import support
from ascend_spec.hosts.v2.builders import plain_builders
from ascend_spec.hosts.v2.host_types import Runner

RELIES_ON = (
    "vllm_ascend.attention.attention_v1:AscendAttentionMetadataBuilder.build",
    "vllm_ascend.attention.utils:_select_seq_lens",
    "vllm_ascend.utils:_is_glm_model",
)


def is_needed(config: VllmConfig) -> bool:
    waits = Options.parse(config.additional_config).wait_for_lengths
    return bool(waits) and support.bounds_a_blocks_keys(config)


def apply_to_runner(runner: Runner) -> None:
    for builder in plain_builders(runner.speculator.attn_groups):
        around(builder, "build", _build)


def _build(
    stock: Callable[..., object],
    common_prefix_len: int,
    common_attn_metadata: AscendCommonAttentionMetadata,
    **how: object,
) -> object:
    own = copy(common_attn_metadata)
    own._seq_lens_cpu = own.seq_lens.cpu()
    return stock(common_prefix_len, own, **how)
