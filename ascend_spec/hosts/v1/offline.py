"""How the tools start and follow this host's engine."""

import os
from collections.abc import Callable

from vllm import EngineArgs, LLMEngine
from vllm.platforms import current_platform
from vllm.v1.engine.utils import get_device_indices

from ascend_spec.hosts.common.engines import engine_core, scheduler
from ascend_spec.hosts.common.wrapping import around

SERVE_FLAGS = "vllm.entrypoints.openai.cli_args"


def on_own_cards(arguments: EngineArgs, rank: int, cards: int) -> EngineArgs:
    """For one data-parallel rank, as a server would place it."""
    visible = current_platform.device_control_env_var
    os.environ[visible] = get_device_indices(visible, rank, cards)
    return arguments


def run_idle_steps(engine: LLMEngine) -> None:
    """A data-parallel rank with no work runs a dummy batch: other ranks need its experts."""
    core = engine_core(engine)

    def step_along(stock: Callable[[], tuple[object, bool]]) -> tuple[object, bool]:
        outputs, ran_the_model = stock()
        if not ran_the_model:
            core.execute_dummy_batch()
        return outputs, ran_the_model

    around(core, "step_fn", step_along)


def on_acceptance(engine: LLMEngine, note: Callable[[str, int, int], None]) -> None:
    """`note(request, its tokens so far, accepted drafts)` gets the counts that /metrics adds up."""
    requests = scheduler(engine).requests

    def noting(stock: Callable[..., object], stats: object, **step: int) -> object:
        name = str(step["request_id"])
        note(name, requests[name].num_tokens, step["num_accepted_tokens"])
        return stock(stats, **step)

    around(scheduler(engine), "make_spec_decoding_stats", noting)
