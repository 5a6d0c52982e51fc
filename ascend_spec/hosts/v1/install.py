"""This host's hooks. It is imported with the plugin off too, so it imports nothing of the host."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import wrapt

from ascend_spec.hosts.common import fixes
from ascend_spec.hosts.common.switch import hook, is_on
from ascend_spec.hosts.v1.host_types import Runner, Worker

if TYPE_CHECKING:
    from vllm import EngineArgs
    from vllm.config import VllmConfig

RELIES_ON = (
    "vllm.model_executor.model_loader.base_loader:BaseModelLoader.load_model",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._get_drafter",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner.propose_draft_token_ids",
)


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


def _prepare_worker(init: Callable[..., None], worker: Worker, args: tuple, kwargs: dict) -> None:
    """NPUWorker gets here after applying its own patches, and before it builds the runner."""
    init(*args, **kwargs)
    if not is_on(config := worker.vllm_config):
        return
    from vllm.logger import logger

    from ascend_spec.hosts.common import pair
    from ascend_spec.hosts.v1 import support
    from ascend_spec.hosts.v1.support import quantised

    support.check_setup(config)  # again: a program can build its VllmConfig without EngineArgs
    for left_out in fixes.check_host(config, RELIES_ON):
        logger.warning(left_out)
    pair.check_in_worker(config)
    quantised.check_in_worker(config)
    fixes.apply_to_worker(worker)
    pair.complete_draft_config(config)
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
