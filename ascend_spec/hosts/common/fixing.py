"""Finds and applies the corrections to faults of vLLM and vllm-ascend themselves, one a file.

A fix that both hosts need is in a subfolder of common/fixes. The others are in subfolders of their
adapter's `fixes`. A fix is a module whose name has no leading underscore. It has `RELIES_ON` (see
hosts/common/pins.py), and any of these, which are called in this order:

    choose_defaults(config, given)  once vLLM has filled in a config. `given` is its compilation
                                    config as the user wrote it
    apply_to_front_end(config)      in each API server, or an offline LLM's process, before the
                                    engine starts. It may refuse the launch
    apply_to_worker(worker)         after the host's own patches, before the runner is built
    apply_to_models(runner)         once the target and the draft have loaded, before either runs
    apply_to_runner(runner)         once the KV cache exists, before any graph is captured
    apply_to_scheduler(scheduler)
    apply_to_client(engine)         in the front end, to the AsyncLLM or LLMEngine

A fix applies whoever drafts, and with no speculation too. If only some launches need it, its
`is_needed(config)` says which, and the others neither apply nor check it. If a function that it
relies on has changed, the launch stops. A fix that guards neither the output nor the engine's life
sets `WITHOUT_IT` to what users then lose, and is left out.

Each changes one engine's own objects, so an engine with the plugin off is left as it is. Fixes
apply in the order of their names, and none may depend on that.

A fix for the front end is imported before the workers are forked and patched. So it must not
import vllm-ascend's worker, start a thread or touch a device. This module is imported with the
plugin off too, so it imports nothing of the host.
"""

import copy
import functools
import importlib
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ascend_spec.config import Options
from ascend_spec.hosts.common import adapter, pins
from ascend_spec.hosts.common.sources import INSTALLED
from ascend_spec.hosts.common.switch import hook, is_on

if TYPE_CHECKING:
    from fastapi import FastAPI
    from vllm.config import VllmConfig
    from vllm.engine.protocol import EngineClient
    from vllm.v1.core.sched.scheduler import Scheduler

_HOSTS = Path(__file__).parents[1]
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


def check_host(config: "VllmConfig", of_the_drafter: Iterable[str]) -> list[str]:
    """Returns a sentence for each fix that is left out.

    It imports the host's worker, so a front end must not call it.
    """
    if not Options.parse(config.additional_config).check_host:
        return []
    needed = {name: fix for name, fix in by_name().items() if _is_needed(fix, config)}
    left_out = {name: fix for name, fix in needed.items() if _is_left_out(fix, config)}
    applied = {f"the fix {name}": needed[name].RELIES_ON for name in needed if name not in left_out}
    pins.require({"the drafter": of_the_drafter, **applied})
    return [
        f"The fix {name} is left out, because the host has changed "
        f"{', '.join(pins.changed(fix.RELIES_ON))}. {fix.WITHOUT_IT}"
        for name, fix in left_out.items()
    ]


def _is_needed(fix: ModuleType, config: "VllmConfig") -> bool:
    return not hasattr(fix, "is_needed") or fix.is_needed(config)


def _is_left_out(fix: ModuleType, config: "VllmConfig") -> bool:
    checks = Options.parse(config.additional_config).check_host
    return checks and hasattr(fix, "WITHOUT_IT") and bool(pins.changed(fix.RELIES_ON))


def _apply(function: str, config: "VllmConfig", *arguments: object) -> None:
    """Imports only the fixes that have that function."""
    for module in _MODULES.values():
        if INSTALLED.has(f"{module}:{function}"):
            fix = importlib.import_module(module)
            if _is_needed(fix, config) and not _is_left_out(fix, config):
                getattr(fix, function)(*arguments)


def apply_to_front_end(config: "VllmConfig") -> None:
    """Each of several API servers makes its own config, and so gets here too."""
    _apply("apply_to_front_end", config, config)


def apply_to_worker(worker: Any) -> None:
    _apply("apply_to_worker", worker.vllm_config, worker)


def apply_to_models(runner: Any) -> None:
    if _knows_the_runner():
        _apply("apply_to_models", runner.vllm_config, runner)


def apply_to_runner(runner: Any) -> None:
    if _knows_the_runner():
        _apply("apply_to_runner", runner.vllm_config, runner)


def _knows_the_runner() -> bool:
    """The 310P has a runner and attention of its own, for which no fix was written."""
    return adapter.load("support").chip() != "310P"


def _fill_in_config(
    fill_in: Callable[..., None], config: "VllmConfig", args: tuple, kwargs: dict
) -> None:
    if not is_on(config):
        return fill_in(*args, **kwargs)
    given = copy.copy(config.compilation_config)
    fill_in(*args, **kwargs)
    _apply("choose_defaults", config, config, given)


def _build_scheduler(
    build: Callable[..., None], scheduler: "Scheduler", args: tuple, kwargs: dict
) -> None:
    """In the engine core. vllm-ascend's schedulers all derive from vLLM's."""
    build(*args, **kwargs)
    if is_on(scheduler.vllm_config):
        _apply("apply_to_scheduler", scheduler.vllm_config, scheduler)


def _build_client(
    build: Callable[..., None], engine: "EngineClient", args: tuple, kwargs: dict
) -> None:
    build(*args, **kwargs)
    if is_on(engine.vllm_config):
        _apply("apply_to_client", engine.vllm_config, engine)


def _serve(serve_http: Callable, _: None, args: tuple["FastAPI"], kwargs: dict) -> object:
    state, stock = args[0].state, functools.partial(serve_http, *args, **kwargs)
    if not is_on(getattr(state, "args", None)) or state.engine_client is None:
        return stock()
    from ascend_spec.hosts.common.fixes.server import exit_code

    if _is_left_out(exit_code, state.engine_client.vllm_config):
        return stock()
    return exit_code.serve(stock, state.engine_client)
