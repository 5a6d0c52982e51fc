"""The recurrent kernel reads one state slot for each row, and is handed K + 1 for each request.

After a request with fewer drafts, every other then works in its neighbour's slots. Here the unused
slots are taken out. Such a batch never replays a full graph.
"""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadata

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.hybrid._states import builders
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.ops.gdn:AscendGatedDeltaNetAttention._forward_core",
    "vllm_ascend.ops.gdn_attn_builder:AscendGDNAttentionMetadataBuilder.build",
)

is_needed = traits.rolls_states_back


def apply_to_runner(runner: Runner) -> None:
    for builder in builders(runner):
        around(builder, "build", _build)


def _build(
    stock: Callable[..., GDNAttentionMetadata],
    common_prefix_len: int,
    common_attn_metadata: CommonAttentionMetadata,
    num_accepted_tokens: Tensor | None = None,
    num_decode_draft_tokens_cpu: Tensor | None = None,  # -1 for a row that verifies nothing
) -> GDNAttentionMetadata:
    metadata = stock(
        common_prefix_len, common_attn_metadata, num_accepted_tokens, num_decode_draft_tokens_cpu
    )
    slots = metadata.spec_state_indices_tensor  # the convolution keeps its own view of these
    if slots is None or num_decode_draft_tokens_cpu is None:
        return metadata
    drafts = num_decode_draft_tokens_cpu.numpy()
    is_used = np.arange(slots.shape[1]) <= drafts[drafts >= 0, None]
    if not is_used.all():
        order = upload(np.resize(np.flatnonzero(is_used), slots.numel()), slots.device)
        metadata.spec_state_indices_tensor = slots.flatten().index_select(0, order).view_as(slots)
    return metadata
