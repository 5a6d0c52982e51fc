"""The outlines backend lets the end token through its mask, and then refuses it: HTTP 500.

It also stops masking once the text so far would be complete, so `a{1,3}` can go on with anything.
Here its grammar holds until the end token, as those of the other backends do.
"""

from collections.abc import Callable
from concurrent.futures import Future

from vllm.v1.request import Request
from vllm.v1.structured_output.backend_outlines import OutlinesGrammar

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.seams import once_compiled
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler.add_request",
    "vllm.v1.structured_output.backend_outlines:OutlinesGrammar.accept_tokens",
    "vllm.v1.structured_output.backend_outlines:OutlinesGrammar.is_terminated",
)


class _EndsWithItsToken(OutlinesGrammar):
    """It is never rolled back over its end, because grammar_switch.py cuts drafts short of that."""

    eos_token_id: int
    _has_ended = False

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        if tokens[-1:] != [self.eos_token_id]:
            return super().accept_tokens(request_id, tokens)
        self._has_ended = (
            super().accept_tokens(request_id, tokens[:-1]) and self.guide.is_finished()
        )
        return self._has_ended

    def is_terminated(self) -> bool:
        return self._has_ended


def apply_to_scheduler(scheduler: Scheduler) -> None:
    def correct(compiled: Future) -> object:
        if not isinstance(grammar := compiled.result(), OutlinesGrammar):
            return grammar
        own = _EndsWithItsToken(grammar.vocab_size, grammar.guide)
        own.eos_token_id = scheduler.structured_output_manager.tokenizer.eos_token_id
        return own

    def add_request(stock: Callable[[Request], None], request: Request) -> None:
        once_compiled(request, correct)
        stock(request)

    around(scheduler, "add_request", add_request)
