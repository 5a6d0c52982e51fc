"""Beside a request with drafts, a prompt chunk of K + 1 tokens is run as K accepted drafts.

It then starts from its last state slot, where the chunk before wrote the first. The host does this
in case the batch replays the decode graph, which here it never does.
"""

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.fixes.hybrid._states import builders
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.ops.gdn_attn_builder:AscendGDNAttentionMetadataBuilder._fold_spec_sized_prefill_chunks_into_spec",
)

is_needed = traits.rolls_states_back


def apply_to_runner(runner: Runner) -> None:
    for builder in builders(runner):
        builder._fold_spec_sized_prefill_chunks_into_spec = _as_they_are  # type: ignore[attr-defined]


def _as_they_are(batch: object, verifies: object, accepted: object) -> tuple[object, object]:
    return verifies, accepted
