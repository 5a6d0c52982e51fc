"""What the fixes here read of the host.

A request owns K + 1 slots of recurrent state, and verification leaves one state in each. The next
step starts from the slot of the last accepted token. A row with no drafts knows only the first.
"""

from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder

from ascend_spec.hosts.v1.host_types import Runner


def builders(runner: Runner) -> list[GDNAttentionMetadataBuilder]:
    """One for each KV group of recurrent layers."""
    found = [group.get_metadata_builder() for groups in runner.attn_groups for group in groups]
    return [builder for builder in found if isinstance(builder, GDNAttentionMetadataBuilder)]
