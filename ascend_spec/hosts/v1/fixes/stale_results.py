"""Resetting the prefix cache preempts all requests, and resumes them with a step still in flight.

The scheduler throws away one result for each token of that step, and not one in all. It also takes
that step's rejections off the resumed request. The worker feeds it the token that was thrown away.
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


def apply_to_runner(runner: Any) -> None:
    def forget_resumed(stock: Callable[[Any], Any], step: Any) -> Any:
        if previous := runner.input_batch.prev_req_id_to_index:
            for name in step.scheduled_cached_reqs.resumed_req_ids:
                previous.pop(name, None)
        return stock(step)

    around(runner, "_update_states", forget_resumed)
