"""How the tools start and follow this host's engine."""

from collections.abc import Callable
from dataclasses import replace

from vllm import EngineArgs, LLMEngine
from vllm.v1.request import Request

from ascend_spec.hosts.common.engines import scheduler
from ascend_spec.hosts.common.wrapping import around

SERVE_FLAGS = "vllm.entrypoints.common.cli_args"


def on_own_cards(arguments: EngineArgs, rank: int, cards: int) -> EngineArgs:
    """For one data-parallel rank, as a server would place it."""
    every = arguments.device_ids or range(cards * arguments.data_parallel_size)
    return replace(arguments, device_ids=list(every[rank * cards : (rank + 1) * cards]))


def run_idle_steps(engine: LLMEngine) -> None:
    """This host's engine does that itself, on a data-parallel rank with no work."""


def on_acceptance(engine: LLMEngine, note: Callable[[str, int, int], None]) -> None:
    """`note(request, its tokens so far, accepted drafts)` gets the counts that /metrics adds up."""
    accepted: list[int] = []

    def keep(stock: Callable[..., object], stats: object, **step: int) -> object:
        accepted[:] = [step["num_accepted_tokens"]]
        return stock(stats, **step)

    def name_it(
        stock: Callable[..., object], request: Request, *args: object, **kwargs: object
    ) -> object:
        """The scheduler calls this next, and only here says whose count that was."""
        if accepted:
            note(request.request_id, request.num_tokens, accepted.pop())
        return stock(request, *args, **kwargs)

    around(scheduler(engine), "make_spec_decoding_stats", keep)
    around(scheduler(engine), "_update_request_with_output", name_it)
