"""Under async scheduling, a pause that keeps its requests and their cache garbles their output.

The worker expects each step to be scheduled before the last one's rejections are known, and takes
them off the lengths itself. In a pause the scheduler learns of them, so they come off twice.
Here a pause begins with an empty step, in which the worker forgets its batch.
"""

from collections.abc import Callable

from vllm.v1.core.sched.interface import PauseState

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = (
    "vllm.v1.core.sched.interface:SchedulerInterface.has_requests",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._correct_optimistic_seq_lens_cpu",
)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    def or_a_batch_to_forget(stock: Callable[[], bool]) -> bool:
        is_paused = scheduler.pause_state == PauseState.PAUSED_ALL
        return stock() or (is_paused and bool(scheduler.prev_step_scheduled_req_ids))

    around(scheduler, "has_requests", or_a_batch_to_forget)
