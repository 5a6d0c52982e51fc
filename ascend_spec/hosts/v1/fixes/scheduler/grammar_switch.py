"""The scheduler decides once a step whether a grammar applies, and looks at the last token alone.

If reasoning or the grammar ends among the drafts, the tokens after that point get the wrong mask,
and the change may go unseen. So drafts stop short of such a token. The target can still give it,
but only as a step's last, just as without speculation.
"""

from collections.abc import Callable
from functools import partial
from itertools import takewhile

from vllm.v1.outputs import DraftTokenIds
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from ascend_spec.hosts.common.fixes.scheduler._grammars import end_tokens
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import ScheduledStep, Scheduler

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler.update_draft_token_ids",
    "vllm.v1.core.sched.scheduler:Scheduler.update_draft_token_ids_in_output",
    "vllm.v1.structured_output:StructuredOutputManager.should_advance",
)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    manager = scheduler.structured_output_manager

    def cut_first(stock: Callable[..., None], drafts: DraftTokenIds, *step: ScheduledStep) -> None:
        for name, ids in zip(drafts.req_ids, drafts.draft_token_ids, strict=True):
            request = scheduler.requests.get(name)
            if request is not None and request.use_structured_output:
                ids[:] = _before_any_switch(manager, request, ids)
        stock(drafts, *step)

    around(scheduler, "update_draft_token_ids", cut_first)
    around(scheduler, "update_draft_token_ids_in_output", cut_first)
    around(manager, "should_advance", partial(_not_over_reasoning, manager))


def _before_any_switch(
    manager: StructuredOutputManager, request: Request, drafts: list[int]
) -> list[int]:
    if manager.should_fill_bitmask(request):
        ends = end_tokens(request)
        return list(takewhile(lambda token: token not in ends, drafts))
    # The request's own list is borrowed: a copy of a long context costs more than the whole step.
    reasoner, tokens = manager._get_reasoner(request), request._all_token_ids
    known = len(tokens)
    try:
        for count, token in enumerate(drafts):
            tokens.append(token)
            if reasoner.is_reasoning_end_streaming(request.all_token_ids, [token]):
                return drafts[:count]
        return drafts
    finally:
        del tokens[known:]


def _not_over_reasoning(
    manager: StructuredOutputManager, stock: Callable[[Request], bool], request: Request
) -> bool:
    """Under speculation, the host feeds a structural tag the step in which reasoning ends."""
    was_masked = request.use_structured_output and manager.should_fill_bitmask(request)
    return stock(request) and was_masked
