"""Resetting the prefix cache preempts all requests, and resumes them with a step still in flight.

The scheduler throws away one result for each token of that step, and not one in all. It also takes
that step's rejections off the resumed request.
"""

from collections.abc import Callable
from typing import Any

from ascend_spec.hosts.v1.fixes.seams import around


def apply_to_scheduler(scheduler: Any) -> None:
    def discard_once(stock: Callable[..., Any], step: Any, results: Any) -> Any:
        for name in step.num_scheduled_tokens:
            request = scheduler.requests.get(name)
            if request is not None and request.async_tokens_to_discard:
                request.async_tokens_to_discard = 1  # only pipeline parallelism has more in flight
                step.scheduled_spec_decode_tokens.pop(name, None)
        return stock(step, results)

    around(scheduler, "update_from_output", discard_once)
