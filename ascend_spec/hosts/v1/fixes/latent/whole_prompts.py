"""Without chunked prefill, MLA assumes that no prompt has a cached part and no decode has drafts.

So it ignores a cached prefix, and beside a prompt it takes each row of a decode for a request.
"""

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.fixes.seams import mark_decodes_as_verifying
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.attention.mla_v1:AscendMLAMetadataBuilder.build_chunked_metadata",
    "vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_decode",
)


def is_needed(config: VllmConfig) -> bool:
    return (
        traits.has_latents(config)
        and not traits.is_sparse(config)
        and not config.scheduler_config.enable_chunked_prefill
    )


def apply_to_runner(runner: Runner) -> None:
    mark_decodes_as_verifying(runner)
    targets = [group for groups in runner.attn_groups for group in groups]
    for group in targets + getattr(runner.drafter, "draft_attn_groups", []):
        group.get_metadata_builder().chunked_prefill_enabled = True
