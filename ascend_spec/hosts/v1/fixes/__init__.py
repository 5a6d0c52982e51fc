"""Corrections to faults of vLLM and vllm-ascend 0.23.0 themselves, one a file.

A fix is a module in a subfolder whose name has no leading underscore. It has `WRITTEN_FOR` (see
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
import vllm-ascend's worker, start a thread or touch a device.
"""

import copy
import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ascend_spec.hosts.common.switch import hook, is_on
from ascend_spec.hosts.common.wrapping import fingerprint
from ascend_spec.hosts.v1.host_types import Runner, Scheduler, Worker

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.engine.protocol import EngineClient

FILES = sorted(Path(__file__).parent.glob("*/[!_]*.py"), key=lambda path: path.stem)
_MODULES = {path.stem: f"{__name__}.{path.parent.name}.{path.stem}" for path in FILES}


@functools.cache
def by_name() -> dict[str, ModuleType]:
    return {name: importlib.import_module(module) for name, module in _MODULES.items()}


def _defining(function: str) -> list[ModuleType]:
    """Imports no other fix."""
    names = [module for module in _MODULES.values() if fingerprint(f"{module}:{function}")]
    return [importlib.import_module(module) for module in names]


def apply_to_front_end(config: "VllmConfig") -> None:
    """Each of several API servers makes its own config, and so gets here too."""
    for fix in _defining("apply_to_front_end"):
        fix.apply_to_front_end(config)


def apply_to_worker(worker: Worker) -> None:
    for fix in _defining("apply_to_worker"):
        fix.apply_to_worker(worker)


def apply_to_models(runner: Runner) -> None:
    for fix in _needed("apply_to_models", runner):
        fix.apply_to_models(runner)


def apply_to_runner(runner: Runner) -> None:
    for fix in _needed("apply_to_runner", runner):
        fix.apply_to_runner(runner)


def _needed(function: str, runner: Runner) -> list[ModuleType]:
    return [fix for fix in _defining(function) if getattr(fix, "is_needed", bool)(runner)]


def apply_to_scheduler(scheduler: Scheduler) -> None:
    for fix in _defining("apply_to_scheduler"):
        fix.apply_to_scheduler(scheduler)


def _fill_in_config(
    fill_in: Callable[..., None], config: "VllmConfig", args: tuple, kwargs: dict
) -> None:
    given = copy.copy(config.compilation_config)
    fill_in(*args, **kwargs)
    if is_on(config):
        for fix in _defining("choose_defaults"):
            fix.choose_defaults(config, given)


def _build_client(
    build: Callable[..., None], engine: "EngineClient", args: tuple, kwargs: dict
) -> None:
    build(*args, **kwargs)
    if is_on(engine.vllm_config):
        for fix in _defining("apply_to_client"):
            fix.apply_to_client(engine)


# A launch with the plugin on imports this package before it makes its config.
hook("vllm.config.vllm", "VllmConfig.__post_init__", _fill_in_config)
hook("vllm.v1.engine.async_llm", "AsyncLLM.__init__", _build_client)
hook("vllm.v1.engine.llm_engine", "LLMEngine.__init__", _build_client)
