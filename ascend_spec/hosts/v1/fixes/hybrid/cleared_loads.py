"""The scheduler has a hybrid target's new blocks cleared even if another node is about to fill them.

The clearing waits its turn on the model's stream, and the transfer does not, so the keys that were
handed over can be wiped. A transfer fills whole blocks, so those are not cleared.
"""

from collections.abc import Callable

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = (
    "vllm.v1.core.single_type_kv_cache_manager:SingleTypeKVCacheManager.allocate_new_computed_blocks",
)


def is_needed(config: VllmConfig) -> bool:
    return traits.has_delta_states(config) and traits.transfers_kv(config)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    coordinator = scheduler.kv_cache_manager.coordinator

    def without_clearing(stock: Callable[..., None], **computed: object) -> None:
        to_clear = [manager.take_new_block_ids() for manager in coordinator.single_type_managers]
        stock(**computed)
        for manager, blocks in zip(coordinator.single_type_managers, to_clear, strict=True):
            manager.new_block_ids = blocks

    around(coordinator, "allocate_new_computed_blocks", without_clearing)
