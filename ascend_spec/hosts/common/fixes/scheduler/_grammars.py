"""Where a request's grammar ends."""

from collections.abc import Callable, Collection

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from ascend_spec.hosts.common.wrapping import around


def end_tokens(request: Request) -> Collection[int]:
    """The tokens with which a request's grammar can end."""
    grammar = request.structured_output_request.grammar
    if hasattr(grammar, "matcher"):  # xgrammar
        return list(grammar.matcher.stop_token_ids)
    if hasattr(grammar, "ll_tokenizer"):  # guidance
        return [grammar.ll_tokenizer.eos_token]
    return [getattr(grammar, "eos_token_id", request.sampling_params.eos_token_id)]  # type: ignore[list-item]  # outlines


def stop_with_grammars(
    scheduler: Scheduler, first_masked: Callable[[Request, list[int]], int]
) -> None:
    """`first_masked(request, sampled)` is the index of the step's first token that a mask held."""

    def update(
        stock: Callable[..., tuple[list[int], bool]],
        request: Request,
        sampled: list[int],
        **how: bool,
    ) -> tuple[list[int], bool]:
        if not request.use_structured_output:
            return stock(request, sampled, **how)
        # A mask lets an end token through only where the grammar is complete.
        ends, masked = end_tokens(request), range(first_masked(request, sampled), len(sampled))
        if (last := next((at for at in masked if sampled[at] in ends), None)) is None:
            return stock(request, sampled, **how)
        kept, stopped = stock(request, sampled[: last + 1], **how)
        if kept and not stopped:  # a stale step keeps none
            request.status, stopped = RequestStatus.FINISHED_STOPPED, True
        return kept, stopped

    around(scheduler, "_update_request_with_output", update)
