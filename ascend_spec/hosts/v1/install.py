"""This host's hooks. It is imported with the plugin off too, so it imports nothing of the host."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import wrapt

from ascend_spec.hosts.common import engine_core, fixing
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


def relied_on(config: "VllmConfig") -> tuple[str, ...]:
    return RELIES_ON if config.speculative_config else ()


def admit_our_key() -> None:
    """This host passes over the keys that it does not know."""


def install() -> None:
    hook("vllm.v1.worker.worker_base", "WorkerBase.__init__", _prepare_worker)
    engine_core.install()
    fixing.install("vllm.entrypoints.openai.api_server")


def launch(engine_args: "EngineArgs", create: Callable[[], "VllmConfig"]) -> "VllmConfig":
    """In the front end, with the plugin on. vLLM may yet fork, so this starts no thread."""
    from ascend_spec.hosts.common import default_k, pair, who_drafts
    from ascend_spec.hosts.v1.support import sliding

    given = dict(engine_args.speculative_config or {})
    with default_k.filled_in(engine_args, may_adapt=lambda *launch: False):
        config = create()
    if engine_args.disable_hybrid_kv_cache_manager is None:
        sliding.keep_the_draft_in_one_group(config)
    is_ours = who_drafts.decide(config).drafter == "ours"
    if is_ours and config.model_config.hf_text_config.model_type == "deepseek_v32":
        # vLLM gives this draft no graph, whatever the user says, because of a limit under CUDA.
        config.speculative_config.enforce_eager = given.get("enforce_eager")
    pair.check_in_front_end(config)
    fixing.apply_to_front_end(config)
    return config


def pace(core: object, scheduler: object) -> None:
    """This host's K is fixed."""


def _prepare_worker(init: Callable[..., None], worker: Worker, args: tuple, kwargs: dict) -> None:
    """NPUWorker gets here after applying its own patches, and before it builds the runner."""
    init(*args, **kwargs)
    if not is_on(config := worker.vllm_config):
        return
    from ascend_spec.hosts.common import pair, workers
    from ascend_spec.hosts.v1.support import quantised

    workers.prepare(worker, relied_on(config))
    if pair.is_known(config):
        quantised.warn_in_worker(config)
        pair.complete_draft_config(config)
    _wrap_runners()


@functools.cache
def _wrap_runners() -> None:
    from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

    from ascend_spec.hosts.common import who_drafts
    from ascend_spec.hosts.v1 import stock_loop
    from ascend_spec.hosts.v1.proposer import AscendSpecProposer

    def get_drafter(
        stock: Callable[[], object], runner: Runner, args: tuple, kwargs: dict
    ) -> object:
        config = runner.vllm_config  # a later engine in the same process may have the plugin off
        if is_on(config) and who_drafts.we_do(config):
            return AscendSpecProposer(config, runner.device, runner)
        return stock()

    def build(init: Callable[..., None], runner: Runner, args: tuple, kwargs: dict) -> None:
        init(*args, **kwargs)
        if not is_on(runner.vllm_config):
            return
        # As runner V2 has it, for the shared fixes.
        runner.get_draft_model = lambda: getattr(runner.drafter, "model", None)
        if isinstance(runner.drafter, AscendSpecProposer):
            runner.draft_stats = lambda: runner.drafter.core.stats
        else:
            stats = stock_loop.surround(runner)
            runner.draft_stats = lambda: stats

    wrapt.wrap_function_wrapper(NPUModelRunner, "_get_drafter", get_drafter)
    wrapt.wrap_function_wrapper(NPUModelRunner, "__init__", build)
