"""Starts and watches an engine for the tools, in the ways that all hosts have in common."""

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any, cast

from vllm import EngineArgs, LLMEngine
from vllm.config import VllmConfig
from vllm.model_executor.models import registry
from vllm.model_executor.models.interfaces import supports_eagle3
from vllm.usage.usage_lib import UsageContext
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core_client import InprocClient

from ascend_spec.hosts.common import adapter, traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec_graph.patching import temporarily


def rehearse_launch(
    arguments: EngineArgs, headless: bool, note: Callable[[VllmConfig], None]
) -> list[str]:
    """Raises what a server would raise before it loads weights, and returns what it would warn of.

    `note` gets its config, if any.
    """
    install = adapter.load("install")
    from ascend_spec.hosts.common import fixing  # it needs a host that we know

    def create() -> VllmConfig:
        stock = inspect.unwrap(EngineArgs.create_engine_config)
        config = stock(arguments, UsageContext.OPENAI_API_SERVER, headless)
        note(config)
        return config

    # For each new architecture vLLM would start another Python, to keep this one off the card.
    with temporarily(registry, "_run_in_subprocess", lambda look: look()):
        config = install.launch(arguments, create)
    left_out = fixing.check_host(config, install.relied_on(config))
    _check_target_gives_states(config)
    return left_out


def _check_target_gives_states(config: VllmConfig) -> None:
    """The runner finds this out only once the target has loaded."""
    speculation, model = config.speculative_config, config.model_config
    if speculation is None or speculation.method != "eagle3":
        return
    own = getattr(speculation.draft_model_config.hf_config, "eagle_config", None) or {}
    if traits.is_omni(config):  # on 0.23, its class gains them only in the worker
        return
    if own.get("use_aux_hidden_state", True):
        target, name = model.registry.resolve_model_cls(model.architectures, model)
        if not supports_eagle3(target):
            raise ValueError(f"{name} does not give the layers' states that EAGLE3 needs.")


def start_rank(arguments: EngineArgs, rank: int, port: int) -> LLMEngine:
    """One data-parallel rank's engine, in this process and on that rank's cards.

    As in a server, the ranks of a dense model are engines apart, and those with experts are not.
    """
    if (size := arguments.data_parallel_size) == 1:
        return LLMEngine.from_engine_args(arguments)
    cards = arguments.tensor_parallel_size * arguments.prefill_context_parallel_size
    arguments = adapter.load("offline").on_own_cards(arguments, rank, cards)
    alone = replace(arguments, data_parallel_size=1, data_parallel_size_local=None)
    if not alone.create_model_config().is_moe:
        return LLMEngine.from_engine_args(alone)
    meeting = {"SIZE": size, "RANK": rank, "RANK_LOCAL": rank, "MASTER_PORT": port}
    os.environ.update({f"VLLM_DP_{name}": str(value) for name, value in meeting.items()})
    engine = LLMEngine.from_engine_args(alone)
    adapter.load("offline").run_idle_steps(engine)
    return engine


def on_death(engine: LLMEngine, note: Callable[[str, int], None]) -> None:
    """`note(worker, exit code)`. vLLM's next call fails as if this were a "follower node"."""
    executor = engine_core(engine).model_executor

    def note_first(shut_down: Callable[[], None]) -> None:
        for worker in executor.workers if executor.is_failed else ():
            if wait([worker.proc.sentinel], timeout=0):
                worker.proc.join()
                note(f"Worker {worker.rank}", worker.proc.exitcode)
        executor.shutdown = shut_down
        shut_down()

    if hasattr(executor, "workers"):  # else the one worker is this process
        around(executor, "shutdown", note_first)


def scheduler(engine: LLMEngine) -> Scheduler:
    return engine_core(engine).scheduler


def engine_core(engine: LLMEngine) -> Any:
    """The tools run it in this process."""
    return cast(InprocClient, engine.engine_core).engine_core
