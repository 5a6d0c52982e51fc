"""In a pipeline with sync scheduling, a request gets its drafts before the token that they follow.

The scheduler then runs the drafts alone, and the engine dies. Here they wait for that token.
"""

from collections.abc import Callable
from functools import partial

from vllm.config import VllmConfig
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler.schedule",
    "vllm.v1.engine.core:EngineCore.post_step",
)


def is_needed(config: VllmConfig) -> bool:
    has_stages = config.parallel_config.pipeline_parallel_size > 1
    return has_stages and traits.speculates(config) and not traits.schedules_ahead(config)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    around(scheduler, "schedule", partial(_schedule, scheduler))


def _schedule(scheduler: Scheduler, stock: Callable[..., object], *args: object) -> object:
    in_flight = [own for own in scheduler.running if own.num_computed_tokens >= own.num_tokens]
    held = [(request, request.spec_token_ids) for request in in_flight]
    for request in in_flight:
        request.spec_token_ids = []
    step = stock(*args)
    for request, drafts in held:
        if request.status == RequestStatus.RUNNING:  # a preemption drops them
            request.spec_token_ids = drafts
    return step
