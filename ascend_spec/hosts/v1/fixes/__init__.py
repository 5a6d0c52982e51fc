"""Corrections to faults of vLLM and vllm-ascend 0.23.0 themselves, one a file.

A fix is any module in a subfolder. It has `WRITTEN_FOR` (see hosts/common/wrapping.py), and any of

    apply_to_front_end(vllm_config)  in each API server, or an offline LLM's process, before the
                                     engine starts. It may change the config, or refuse it
    apply_to_client(engine)          in that process, to the AsyncLLM or LLMEngine once it is built
    apply_to_scheduler(scheduler)
    apply_to_runner(runner)          once the KV cache exists, before any graph is captured
    is_needed(runner)                if only some runners need it

Each changes one engine's own objects, so an engine with the plugin off is left as it is. They apply
in the order of their names, and none may depend on that.

A module with either of the first two is imported before the workers are forked and patched. So it
must not import vllm-ascend's worker, start a thread or touch a device.
"""

import functools
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import wrapt

from ascend_spec.config import Options
from ascend_spec.hosts.common.wrapping import fingerprint
from ascend_spec.hosts.v1.host_types import Runner, Scheduler

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.engine.protocol import EngineClient

FILES = sorted(Path(__file__).parent.glob("*/[!_]*.py"), key=lambda path: path.stem)
_MODULES = {path.stem: f"{__name__}.{path.parent.name}.{path.stem}" for path in FILES}


@functools.cache
def by_name() -> dict[str, ModuleType]:
    return {name: importlib.import_module(module) for name, module in _MODULES.items()}


def _defining(hook: str) -> Iterator[ModuleType]:
    """Imports no other fix."""
    for module in _MODULES.values():
        if fingerprint(f"{module}:{hook}"):
            yield importlib.import_module(module)


def apply_to_front_end(vllm_config: "VllmConfig") -> None:
    """Each of several API servers makes its own config, and so gets here too."""
    for fix in _defining("apply_to_front_end"):
        fix.apply_to_front_end(vllm_config)
    _watch_for_clients()


@functools.cache
def _watch_for_clients() -> None:
    def build(
        init: Callable[..., None],
        engine: "EngineClient",
        args: tuple[object],
        kwargs: dict[str, object],
    ) -> None:
        init(*args, **kwargs)
        if Options.parse(engine.vllm_config.additional_config).enabled:
            apply_to_client(engine)

    wrapt.wrap_function_wrapper("vllm.v1.engine.async_llm", "AsyncLLM.__init__", build)
    wrapt.wrap_function_wrapper("vllm.v1.engine.llm_engine", "LLMEngine.__init__", build)


def apply_to_client(engine: "EngineClient") -> None:
    for fix in _defining("apply_to_client"):
        fix.apply_to_client(engine)


def apply_to_runner(runner: Runner) -> None:
    for fix in by_name().values():
        if hasattr(fix, "apply_to_runner") and (
            not hasattr(fix, "is_needed") or fix.is_needed(runner)
        ):
            fix.apply_to_runner(runner)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    for fix in by_name().values():
        if hasattr(fix, "apply_to_scheduler"):
            fix.apply_to_scheduler(scheduler)
