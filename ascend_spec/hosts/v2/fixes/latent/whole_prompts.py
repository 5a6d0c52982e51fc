"""Without chunked prefill, MLA assumes that no prompt has a cached part and no decode has drafts.

So it ignores a cached prefix, and beside a prompt it takes each row of a decode for a request.
"""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING

from torch import Tensor
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import latent_backends
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Runner

if TYPE_CHECKING:
    from vllm_ascend.attention.mla_v1 import AscendMLAMetadata

RELIES_ON = (
    "vllm_ascend.attention.mla_v1:AscendMLAMetadataBuilder.build_chunked_metadata",
    "vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_decode",
)


def is_needed(config: VllmConfig) -> bool:
    return traits.has_latents(config) and not config.scheduler_config.enable_chunked_prefill


def apply_to_runner(runner: Runner) -> None:
    for backend in latent_backends(runner.vllm_config):
        around(backend, "_forward_decode", _as_verifying)
    for groups in (*runner.attn_groups, *getattr(runner.speculator, "attn_groups", ())):
        for builder in (builder for group in groups for builder in group.metadata_builders):
            builder.chunked_prefill_enabled = True


def _as_verifying(
    stock: Callable[..., Tensor], inputs: object, block_size: int, metadata: "AscendMLAMetadata"
) -> Tensor:
    own = copy(metadata)
    own.attn_state = type(own.attn_state).ChunkedPrefill
    return stock(inputs, block_size, own)
