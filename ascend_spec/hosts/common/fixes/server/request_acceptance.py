"""vLLM adds acceptance up over all requests, so no client of a busy server can measure its own.

Here a request with `"vllm_xargs": {"ascend_spec_steps": 1}` gets its own counts back. They travel
in the reply's `kv_transfer_params`, which is the scheduler's one free-form field.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from ascend_spec.hosts.common.measured import KEY, is_measured
from ascend_spec.hosts.common.wrapping import around

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler.make_spec_decoding_stats",
    "vllm.v1.core.sched.scheduler:Scheduler._free_request",
    "vllm.v1.core.sched.scheduler:Scheduler._update_request_with_output",
    "vllm.v1.core.sched.scheduler:Scheduler.update_from_output",
)
WITHOUT_IT = "No request gets its ascend_spec_steps, so `accept --url` needs an idle server."


def apply_to_scheduler(scheduler: Scheduler) -> None:
    accepted: WeakKeyDictionary[Request, list[int]] = WeakKeyDictionary()
    # vLLM counts a request's drafts without naming it, just before it gives it the step's tokens.
    unclaimed: list[int] = []

    def count(stock: Callable[..., object], stats: object, **step: int) -> object:
        unclaimed.append(step["num_accepted_tokens"])
        return stock(stats, **step)

    def claim(stock: Callable[..., object], request: Request, *step: object, **how: bool) -> object:
        if is_measured(request.sampling_params):
            accepted.setdefault(request, []).extend(unclaimed)
        unclaimed.clear()
        return stock(request, *step, **how)

    def hand_over(stock: Callable[..., Any], request: Request, **how: bool) -> object:
        freed = stock(request, **how)
        if not is_measured(request.sampling_params):
            return freed
        own = {KEY: {"positions": scheduler.num_spec_tokens, "accepted": accepted.pop(request, [])}}
        if isinstance(freed, tuple):  # vLLM 0.35 adds the encoder cache's parameters
            return (freed[0] or {}) | own, *freed[1:]
        return (freed or {}) | own

    around(scheduler, "make_spec_decoding_stats", count)
    around(scheduler, "_update_request_with_output", claim)
    around(scheduler, "_free_request", hand_over)
