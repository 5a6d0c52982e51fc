"""The objects that build attention's metadata. The runner has its own, and so has a speculator."""

from collections.abc import Sequence

from vllm.v1.worker.utils import AttentionGroup
from vllm_ascend.attention.attention_v1 import AscendAttentionMetadataBuilder


def plain_builders(
    by_cache_group: Sequence[Sequence[AttentionGroup]],
) -> list[AscendAttentionMetadataBuilder]:
    """Those of the host's default backend."""
    groups = [group for own in by_cache_group for group in own]
    builders = [builder for group in groups for builder in group.metadata_builders]
    return [own for own in builders if type(own) is AscendAttentionMetadataBuilder]
