"""This host's hooks. It is imported with the plugin off too, so it imports nothing of the host."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import wrapt

from ascend_spec.config import Options
from ascend_spec.hosts.common import fixes
from ascend_spec.hosts.common.switch import hook, is_on
from ascend_spec.hosts.v1.host_types import Runner, Worker

if TYPE_CHECKING:
    from vllm import EngineArgs
    from vllm.config import VllmConfig

WRITTEN_FOR = {
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._get_drafter": "3ba17e6c",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner.propose_draft_token_ids": "2ef3e6d4",
}


def admit_our_key() -> None:
    """This host passes over the keys that it does not know."""


def install() -> None:
    hook("vllm.v1.worker.worker_base", "WorkerBase.__init__", _prepare_worker)
    fixes.install("vllm.entrypoints.openai.api_server")


def launch(engine_args: "EngineArgs", create: Callable[[], "VllmConfig"]) -> "VllmConfig":
    """In the front end, with the plugin on. vLLM may yet fork, so this starts no thread."""
    from ascend_spec.hosts.common import pair, refusals
    from ascend_spec.hosts.v1 import support

    given = dict(engine_args.speculative_config or {})
    refusals.check_speculative_keys(given)
    config = create()
    support.check_setup(config)
    if config.model_config.hf_text_config.model_type == "deepseek_v32":
        # vLLM gives this draft no graph, whatever the user says, because of a limit under CUDA.
        config.speculative_config.enforce_eager = given.get("enforce_eager")
    pair.check_in_front_end(config)
    fixes.apply_to_front_end(config)
    return config


def check_host(config: "VllmConfig") -> None:
    """It imports the host's worker, so a front end must not call it."""
    from ascend_spec.hosts.common import refusals

    if Options.parse(config.additional_config).check_host:
        refusals.check_functions({"the drafter": WRITTEN_FOR, **fixes.written_for()})


def _prepare_worker(init: Callable[..., None], worker: Worker, args: tuple, kwargs: dict) -> None:
    """NPUWorker gets here after applying its own patches, and before it builds the runner."""
    init(*args, **kwargs)
    if not is_on(config := worker.vllm_config):
        return
    from ascend_spec.hosts.common import pair
    from ascend_spec.hosts.v1 import support

    support.check_setup(config)  # again: a program can build its VllmConfig without EngineArgs
    check_host(config)
    pair.check_in_worker(config)
    fixes.apply_to_worker(worker)
    _replace_drafter()
    worker.ascend_spec_stats = lambda: worker.model_runner.drafter.core.stats.report()


@functools.cache
def _replace_drafter() -> None:
    from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

    from ascend_spec.hosts.v1.proposer import AscendSpecProposer

    def get_drafter(
        stock: Callable[[], object], runner: Runner, args: tuple, kwargs: dict
    ) -> object:
        if not is_on(runner.vllm_config):  # a later engine in the same process
            return stock()
        return AscendSpecProposer(runner.vllm_config, runner.device, runner)

    wrapt.wrap_function_wrapper(NPUModelRunner, "_get_drafter", get_drafter)
