"""With `ignore_eos`, a request runs on past the end of its grammar.

It gives one token that no mask held, and then fails or rambles, by backend. Here it ends where its
grammar does.
"""

from vllm.v1.request import Request

from ascend_spec.hosts.common.fixes.scheduler._grammars import stop_with_grammars
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler._update_request_with_output",
    "vllm.v1.core.sched.async_scheduler:AsyncScheduler._update_request_with_output",
)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    manager = scheduler.structured_output_manager

    def first_masked(request: Request, sampled: list[int]) -> int:
        return 0 if manager.should_fill_bitmask(request) else len(sampled)

    stop_with_grammars(scheduler, first_masked)
