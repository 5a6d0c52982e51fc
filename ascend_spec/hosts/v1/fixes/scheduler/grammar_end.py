"""With `ignore_eos`, a request runs on past the end of its grammar.

It gives one token that no mask held, and then fails or rambles, by backend. Here it ends where its
grammar does.
"""

from collections.abc import Callable

from vllm.v1.request import Request, RequestStatus

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.seams import end_tokens
from ascend_spec.hosts.v1.host_types import Scheduler

WRITTEN_FOR = {
    "vllm.v1.core.sched.scheduler:Scheduler._update_request_with_output": "00f74189",
    "vllm.v1.core.sched.async_scheduler:AsyncScheduler._update_request_with_output": "ee237f6e",
}


def apply_to_scheduler(scheduler: Scheduler) -> None:
    manager = scheduler.structured_output_manager

    def stop_with_grammar(
        stock: Callable[..., tuple[list[int], bool]], request: Request, sampled: list[int]
    ) -> tuple[list[int], bool]:
        kept, stopped = stock(request, sampled)
        if stopped or not kept or not request.use_structured_output:
            return kept, stopped
        # A mask lets an end token through only where the grammar is complete.
        if manager.should_fill_bitmask(request) and kept[-1] in end_tokens(request):
            request.status = RequestStatus.FINISHED_STOPPED
            return kept, True
        return kept, False

    around(scheduler, "_update_request_with_output", stop_with_grammar)
