"""Without chunked prefill, MLA assumes that no prompt has a cached part and no decode has drafts.

So it ignores a cached prefix, and beside a prompt it takes each row of a decode for a request.
"""

from ascend_spec.hosts.v1.fixes.seams import latent_backends, mark_decodes_as_verifying
from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.attention.mla_v1:AscendMLAMetadataBuilder.build_chunked_metadata": "5254ec61",
    "vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_decode": "b9b9e028",
}


def is_needed(runner: Runner) -> bool:
    return not runner.scheduler_config.enable_chunked_prefill and bool(latent_backends(runner))


def apply_to_runner(runner: Runner) -> None:
    mark_decodes_as_verifying(runner)
    targets = [group for groups in runner.attn_groups for group in groups]
    for group in targets + runner.drafter.draft_attn_groups:
        group.get_metadata_builder().chunked_prefill_enabled = True
