"""vllm-ascend's own schedulers give a request's first chunk no room for the drafter's keys.

Near a block edge, later positions then write through a stale entry of the block table.
"""

from collections.abc import Callable

from vllm.v1.request import Request

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = ("vllm.v1.core.kv_cache_manager:KVCacheManager.allocate_slots",)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    def with_room(
        stock: Callable[..., object], request: Request, tokens: int, **options: object
    ) -> object:
        if tokens:  # else it is a remote load, whose blocks must pair up with the sender's
            options["num_lookahead_tokens"] = scheduler.num_lookahead_tokens
        return stock(request, tokens, **options)

    around(scheduler.kv_cache_manager, "allocate_slots", with_room)
