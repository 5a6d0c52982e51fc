"""Resetting the prefix cache preempts all requests, and resumes them with a step still in flight.

The scheduler throws away one result for each token of that step, and not one in all. It also takes
that step's rejections off the resumed request.
"""

from collections.abc import Callable

from vllm.v1.outputs import ModelRunnerOutput

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import ScheduledStep, Scheduler

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler.update_from_output",
    "vllm_ascend.core.recompute_scheduler:RecomputeScheduler.update_from_output",
)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    def discard_once(
        stock: Callable[..., object], step: ScheduledStep, results: ModelRunnerOutput
    ) -> object:
        for name in step.num_scheduled_tokens:
            request = scheduler.requests.get(name)
            if request is not None and request.async_tokens_to_discard:
                request.async_tokens_to_discard = 1  # only pipeline parallelism has more in flight
                step.scheduled_spec_decode_tokens.pop(name, None)
        return stock(step, results)

    around(scheduler, "update_from_output", discard_once)
