"""Hooks into vLLM. With the plugin off, each hook only reads the options.

vLLM logs an error raised while a plugin loads, and carries on. So nothing is imported or checked
here: that happens inside the hooks, where an error stops the launch.
"""

import functools
from collections.abc import Callable
from typing import Any

import wrapt

from ascend_spec.config import Options


def install() -> None:
    _wrap("vllm.engine.arg_utils", "EngineArgs.create_engine_config", _check_config)
    _wrap("vllm.v1.worker.worker_base", "WorkerBase.__init__", _prepare_worker)
    _wrap("vllm.v1.core.sched.scheduler", "Scheduler.__init__", _prepare_scheduler)
    _wrap("vllm.entrypoints.serve.instrumentator.metrics", "attach_router", _prepare_server)
    _wrap("vllm.entrypoints.openai.api_server", "serve_http", _serve)


def _wrap(module: str, name: str, wrapper: Callable[..., Any]) -> None:
    wrapt.register_post_import_hook(
        lambda loaded: wrapt.wrap_function_wrapper(loaded, name, wrapper), module
    )


def _enabled(vllm_config: Any) -> bool:
    return Options.parse(getattr(vllm_config, "additional_config", None)).enabled


def _check_config(create: Callable[..., Any], engine_args: Any, args: Any, kwargs: Any) -> Any:
    """In the front end, so that a refusal is the last thing that the user reads."""
    if not _enabled(engine_args):
        return create(*args, **kwargs)
    from ascend_spec.hosts.v1 import fixes, support

    support.check_versions()
    from ascend_spec.hosts.v1.draft_config import check_checkpoint  # needs that version of vLLM

    support.check_speculative_keys(engine_args.speculative_config or {})
    vllm_config = create(*args, **kwargs)
    support.check_setup(vllm_config)
    check_checkpoint(vllm_config)
    fixes.apply_to_front_end(vllm_config)
    return vllm_config


def _prepare_worker(init: Callable[..., None], worker: Any, args: Any, kwargs: Any) -> None:
    """NPUWorker gets here after applying its own patches, and before it builds the runner."""
    init(*args, **kwargs)
    if not _enabled(worker.vllm_config):
        return
    from ascend_spec.hosts.v1 import support

    support.check_versions()  # again: a program can build its VllmConfig without EngineArgs
    support.check_setup(worker.vllm_config)
    _replace_drafter()
    worker.ascend_spec_stats = lambda: worker.model_runner.drafter.stats.report()


def _prepare_scheduler(init: Callable[..., None], scheduler: Any, args: Any, kwargs: Any) -> None:
    """In the engine core. vllm-ascend's schedulers all derive from vLLM's."""
    init(*args, **kwargs)
    if _enabled(scheduler.vllm_config):
        from ascend_spec.hosts.v1 import fixes

        fixes.apply_to_scheduler(scheduler)


def _prepare_server(attach: Callable[[Any], None], _: None, args: Any, kwargs: Any) -> None:
    (app,) = args
    attach(app)
    if _enabled(app.state.args):
        from ascend_spec.hosts.common.metrics import extend_metrics

        extend_metrics(app)


def _serve(serve_http: Callable[..., Any], _: None, args: Any, kwargs: Any) -> Any:
    state, stock = args[0].state, functools.partial(serve_http, *args, **kwargs)
    if not _enabled(state.args) or state.engine_client is None:
        return stock()
    from ascend_spec.hosts.v1.fixes.server import exit_code

    return exit_code.serve(stock, state.engine_client)


@functools.cache
def _replace_drafter() -> None:
    from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

    from ascend_spec.hosts.v1.proposer import AscendSpecProposer

    def get_drafter(stock: Callable[[], Any], runner: Any, args: Any, kwargs: Any) -> Any:
        if not _enabled(runner.vllm_config):  # a later engine in the same process
            return stock()
        return AscendSpecProposer(runner.vllm_config, runner.device, runner)

    wrapt.wrap_function_wrapper(NPUModelRunner, "_get_drafter", get_drafter)
