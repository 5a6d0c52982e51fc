"""The KV cache manager lists each block that it hands out, so that the worker can clear it.

Only a hybrid target's blocks are cleared. With any other nothing empties the list, and the engine
grows for as long as it serves.
"""

from collections.abc import Callable

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = (
    "vllm.v1.core.kv_cache_manager:KVCacheManager.take_new_block_ids",
    "vllm.v1.core.sched.scheduler:Scheduler.schedule",
)


def is_needed(config: VllmConfig) -> bool:
    return not traits.has_states(config)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    def and_forget_blocks(stock: Callable[..., object], *args: object, **kwargs: object) -> object:
        step = stock(*args, **kwargs)
        scheduler.kv_cache_manager.take_new_block_ids()
        return step

    around(scheduler, "schedule", and_forget_blocks)
