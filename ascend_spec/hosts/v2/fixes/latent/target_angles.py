"""The host keeps one table of rotary angles for all MLA layers, and the last YaRN to load wins.

So a draft with MLA and angles of its own either changes the target's output, or is turned by the
target's angles. Here each has its own. Our drafter reads the draft's table itself.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits, who_drafts
from ascend_spec.hosts.common.layers import latent_backends
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Runner

if TYPE_CHECKING:
    from vllm_ascend.attention.mla_v1 import AscendMLAMetadata

RELIES_ON = (
    "vllm_ascend.ops.rotary_embedding:_record_cos_and_sin_cache",
    "vllm_ascend.ops.rotary_embedding:_record_cos_and_sin_cache_interleaved",
    "vllm_ascend.attention.mla_v1:AscendMLAImpl.forward",
    "vllm_ascend.worker.v2.pcp_manager:AscendPCPManager.get_draft_input_buffers",
)


def is_needed(config: VllmConfig) -> bool:
    method = getattr(config.speculative_config, "method", None)
    return traits.has_latents(config) and method in ("eagle", "eagle3")


def apply_to_models(runner: Runner) -> None:
    from vllm_ascend.ops import rotary_embedding

    backends = latent_backends(runner.vllm_config)
    targets = backends[0].rotary_emb if backends else None
    drafts = [backend for backend in backends if backend.rotary_emb is not targets]
    if drafts and targets is not None:  # Kimi-K3 turns nothing
        rotary_embedding._record_cos_and_sin_cache(None, None)
        rotary_embedding._record_cos_and_sin_cache_interleaved(targets, targets.cos_sin_cache)
    for backend in () if who_drafts.we_do(runner.vllm_config) else drafts:
        positions = runner.speculator.input_buffers.positions
        around(backend, "forward", partial(_attend, backend.rotary_emb.cos_sin_cache, positions))


def _attend(
    table: Tensor,
    positions: Tensor,
    stock: Callable[..., Tensor],
    layer: str,
    rows: Tensor,
    cache: object,
    metadata: "AscendMLAMetadata | None",
    *output: Tensor,
    **named: object,
) -> Tensor:
    if metadata is None:
        return stock(layer, rows, cache, metadata, *output, **named)
    own = copy(metadata)  # position 0 has the target's metadata
    for phase, first in (("decode", 0), ("prefill", own.num_decode_tokens)):
        if (part := copy(getattr(own, phase))) is not None:
            part.cos, part.sin = _angles(table, positions[first : first + len(part.cos)])
            setattr(own, phase, part)
    if own.pcp_cos is not None:
        own.pcp_cos, own.pcp_sin = _angles(table, positions[: len(own.pcp_cos)])
    return stock(layer, rows, cache, own, *output, **named)


def _angles(table: Tensor, positions: Tensor) -> list[Tensor]:
    """cos and sin, each [rows, 1, 1, size]. A row of `table` has half as many of each."""
    halves = table.index_select(0, positions).chunk(2, dim=-1)
    return [half.repeat(1, 2)[:, None, None] for half in halves]
