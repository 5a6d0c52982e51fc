"""Corrections to faults of vLLM and vllm-ascend themselves, one a file.

A fix that both hosts need is in a subfolder of this package. The others are in subfolders of their
adapter's `fixes`. A fix is a module whose name has no leading underscore. It has `WRITTEN_FOR` (see
hosts/common/wrapping.py), and any of these, which are called in this order:

    choose_defaults(config, given)  once vLLM has filled in a config. `given` is its compilation
                                    config as the user wrote it
    apply_to_front_end(config)      in each API server, or an offline LLM's process, before the
                                    engine starts. It may refuse the launch
    apply_to_worker(worker)         after the host's own patches, before the runner is built
    apply_to_models(runner)         once the target and the draft have loaded, before either runs
    apply_to_runner(runner)         once the KV cache exists, before any graph is captured. If only
                                    some runners need these two, `is_needed(runner)` says which
    apply_to_scheduler(scheduler)
    apply_to_client(engine)         in the front end, to the AsyncLLM or LLMEngine

Each changes one engine's own objects, so an engine with the plugin off is left as it is. Fixes
apply in the order of their names, and none may depend on that.

A fix for the front end is imported before the workers are forked and patched. So it must not
import vllm-ascend's worker, start a thread or touch a device. This module is imported with the
plugin off too, so it imports nothing of the host.
"""

import copy
import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ascend_spec.hosts.common import adapter
from ascend_spec.hosts.common.switch import hook, is_on
from ascend_spec.hosts.common.wrapping import fingerprint

if TYPE_CHECKING:
    from fastapi import FastAPI
    from vllm.config import VllmConfig
    from vllm.engine.protocol import EngineClient
    from vllm.v1.core.sched.scheduler import Scheduler

_HOSTS = Path(__file__).parents[2]
_FOLDERS = [_HOSTS / own / "fixes" for own in ("common", adapter.installed().rpartition(".")[2])]
FILES = sorted(  # the installed host's
    (path for folder in _FOLDERS for path in folder.glob("*/[!_]*.py")), key=lambda path: path.stem
)
_MODULES = {
    path.stem: ".".join(("ascend_spec.hosts", *path.parent.relative_to(_HOSTS).parts, path.stem))
    for path in FILES
}


def install(server_module: str) -> None:
    """The hooks that are alike on all hosts. `server_module` is the one that calls `serve_http`."""
    hook("vllm.config.vllm", "VllmConfig.__post_init__", _fill_in_config)
    hook("vllm.v1.core.sched.scheduler", "Scheduler.__init__", _build_scheduler)
    hook("vllm.v1.engine.async_llm", "AsyncLLM.__init__", _build_client)
    hook("vllm.v1.engine.llm_engine", "LLMEngine.__init__", _build_client)
    hook(server_module, "serve_http", _serve)


@functools.cache
def by_name() -> dict[str, ModuleType]:
    return {name: importlib.import_module(module) for name, module in _MODULES.items()}


def written_for() -> dict[str, dict[str, str]]:
    """It imports the host's worker, so a front end must not call it."""
    return {f"the fix {name}": fix.WRITTEN_FOR for name, fix in by_name().items()}


def _defining(function: str) -> list[ModuleType]:
    """Imports no other fix."""
    names = [module for module in _MODULES.values() if fingerprint(f"{module}:{function}")]
    return [importlib.import_module(module) for module in names]


def apply_to_front_end(config: "VllmConfig") -> None:
    """Each of several API servers makes its own config, and so gets here too."""
    for fix in _defining("apply_to_front_end"):
        fix.apply_to_front_end(config)


def apply_to_worker(worker: object) -> None:
    for fix in _defining("apply_to_worker"):
        fix.apply_to_worker(worker)


def apply_to_models(runner: object) -> None:
    for fix in _needed("apply_to_models", runner):
        fix.apply_to_models(runner)


def apply_to_runner(runner: object) -> None:
    for fix in _needed("apply_to_runner", runner):
        fix.apply_to_runner(runner)


def _needed(function: str, runner: object) -> list[ModuleType]:
    return [fix for fix in _defining(function) if getattr(fix, "is_needed", bool)(runner)]


def _fill_in_config(
    fill_in: Callable[..., None], config: "VllmConfig", args: tuple, kwargs: dict
) -> None:
    if not is_on(config):
        return fill_in(*args, **kwargs)
    given = copy.copy(config.compilation_config)
    fill_in(*args, **kwargs)
    for fix in _defining("choose_defaults"):
        fix.choose_defaults(config, given)


def _build_scheduler(
    build: Callable[..., None], scheduler: "Scheduler", args: tuple, kwargs: dict
) -> None:
    """In the engine core. vllm-ascend's schedulers all derive from vLLM's."""
    build(*args, **kwargs)
    if is_on(scheduler.vllm_config):
        for fix in _defining("apply_to_scheduler"):
            fix.apply_to_scheduler(scheduler)


def _build_client(
    build: Callable[..., None], engine: "EngineClient", args: tuple, kwargs: dict
) -> None:
    build(*args, **kwargs)
    if is_on(engine.vllm_config):
        for fix in _defining("apply_to_client"):
            fix.apply_to_client(engine)


def _serve(serve_http: Callable, _: None, args: tuple["FastAPI"], kwargs: dict) -> object:
    state, stock = args[0].state, functools.partial(serve_http, *args, **kwargs)
    if not is_on(getattr(state, "args", None)) or state.engine_client is None:
        return stock()
    from ascend_spec.hosts.common.fixes.server import exit_code

    return exit_code.serve(stock, state.engine_client)
