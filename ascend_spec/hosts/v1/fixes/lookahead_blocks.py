"""vllm-ascend's own schedulers give a request's first chunk no room for the drafter's keys.

Near a block edge, later positions then write through a stale entry of the block table.
"""

from collections.abc import Callable
from typing import Any

from ascend_spec.hosts.v1.fixes.seams import around


def apply_to_scheduler(scheduler: Any) -> None:
    def with_room(stock: Callable[..., Any], request: Any, tokens: int, **options: Any) -> Any:
        if tokens:  # else it is a remote load, whose blocks must pair up with the sender's
            options["num_lookahead_tokens"] = scheduler.num_lookahead_tokens
        return stock(request, tokens, **options)

    around(scheduler.kv_cache_manager, "allocate_slots", with_room)
