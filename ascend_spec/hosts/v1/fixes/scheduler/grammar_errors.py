"""A grammar can pass the front end's check and still fail to compile. That kills the engine.

Here it becomes a grammar that accepts no token, so the scheduler fails that request alone.
"""

from collections.abc import Callable
from concurrent.futures import Future

from torch import Tensor
from vllm.logger import logger
from vllm.v1.request import Request
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.seams import once_compiled
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler.add_request",
    "vllm.v1.structured_output.request:StructuredOutputRequest._check_grammar_completion",
)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    around(scheduler, "add_request", _add_request)


def _add_request(stock: Callable[[Request], None], request: Request) -> None:
    def never_failing(compiled: Future) -> StructuredOutputGrammar:
        if error := compiled.exception():
            logger.error(
                "The grammar of request %s does not compile: %s", request.request_id, error
            )
        return _AcceptsNothing() if error else compiled.result()

    once_compiled(request, never_failing)
    stock(request)


class _AcceptsNothing(StructuredOutputGrammar):
    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return []

    def fill_bitmask(self, bitmask: Tensor, batch_index: int) -> None:
        bitmask[batch_index].fill_(-1)  # any token will do: it is about to be refused

    def is_terminated(self) -> bool:
        return False

    def rollback(self, num_tokens: int) -> None:
        """It has no state."""

    def reset(self) -> None:
        """It has no state."""
