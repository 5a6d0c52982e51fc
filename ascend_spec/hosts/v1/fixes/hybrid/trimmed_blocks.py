"""Mooncake's layerwise connector fails on a prompt that ends one token into a block.

That token is not handed over, so the decode node leaves its last block out of the transfer. But it
has allocated no block for that token, so the one left out is needed, and the prefill node stops.
"""

from collections.abc import Callable

from vllm.config import VllmConfig
from vllm.utils.math_utils import cdiv

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = (
    "vllm_ascend.distributed.kv_transfer.kv_p2p.mooncake_layerwise_connector:MooncakeLayerwiseConnectorScheduler._trim_hybrid_remote_block_ids",
)

Blocks = tuple[list[int], ...]  # for each KV group


def is_needed(config: VllmConfig) -> bool:
    return traits.has_delta_states(config) and traits.transfers_kv(config)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    connector = getattr(scheduler.connector, "connector_scheduler", None)
    if connector is None or not hasattr(connector, "_trim_hybrid_remote_block_ids"):
        return

    def keep_what_is_filled(stock: Callable[..., Blocks], blocks: Blocks, tokens: int) -> Blocks:
        groups = zip(blocks, stock(blocks, tokens), connector.block_size, strict=True)
        return tuple(own[: max(len(kept), cdiv(tokens - 1, size))] for own, kept, size in groups)

    around(connector, "_trim_hybrid_remote_block_ids", keep_what_is_filled)
