"""With `ignore_eos`, a request runs on past the end of its grammar, with no mask.

Here it ends where its grammar does, even if that is among a step's drafts.
"""

from vllm.v1.request import Request

from ascend_spec.hosts.common.fixes.scheduler._grammars import stop_with_grammars
from ascend_spec.hosts.v2.host_types import Scheduler

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler._update_request_with_output",
    "vllm.v1.structured_output:StructuredOutputManager._get_constraint_bounds",
)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    manager = scheduler.structured_output_manager

    def first_masked(request: Request, sampled: list[int]) -> int:
        return manager._get_constraint_bounds(request, sampled).constraint_start

    stop_with_grammars(scheduler, first_masked)
