"""vLLM adds acceptance up over all requests, so no client of a busy server can measure its own.

Here a request with `"vllm_xargs": {"ascend_spec_steps": 1}` gets its own counts back. They travel
in the reply's `kv_transfer_params`, which is the scheduler's one free-form field.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from vllm.v1.request import Request

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Scheduler

WRITTEN_FOR = {
    "vllm.v1.core.sched.scheduler:Scheduler.make_spec_decoding_stats": "e1f97c9d",
    "vllm.v1.core.sched.scheduler:Scheduler._free_request": "d6166d4b",
}

_KEY = "ascend_spec_steps"


def apply_to_scheduler(scheduler: Scheduler) -> None:
    accepted: WeakKeyDictionary[Request, list[int]] = WeakKeyDictionary()

    def count(stock: Callable[..., object], stats: object, **step: int) -> object:
        if _asks(request := scheduler.requests[step["request_id"]]):
            accepted.setdefault(request, []).append(step["num_accepted_tokens"])
        return stock(stats, **step)

    def hand_over(stock: Callable[..., dict | None], request: Request, **how: bool) -> dict | None:
        transfer = stock(request, **how)
        if not _asks(request):
            return transfer
        own = {"positions": scheduler.num_spec_tokens, "accepted": accepted.pop(request, [])}
        return (transfer or {}) | {_KEY: own}

    around(scheduler, "make_spec_decoding_stats", count)
    around(scheduler, "_free_request", hand_over)


def _asks(request: Request) -> bool:
    extra = request.sampling_params and request.sampling_params.extra_args
    return bool(extra and extra.get(_KEY))
