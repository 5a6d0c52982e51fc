"""Hooks into vLLM. With the plugin off, a hook only reads the options, whatever the host's version.

vLLM logs an error raised while a plugin loads, and carries on. So nothing is checked here: that
happens inside the hooks, where an error stops the launch.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING

import wrapt

from ascend_spec.config import Options, UnsupportedSetup
from ascend_spec.hosts.common import adapter
from ascend_spec.hosts.common.sources import INSTALLED

if TYPE_CHECKING:
    from fastapi import FastAPI
    from vllm import EngineArgs
    from vllm.config import VllmConfig

_hooked: set[str] = set()


def install() -> None:
    hook("vllm.engine.arg_utils", "EngineArgs.create_engine_config", _check_launch)
    hook("vllm.v1.worker.worker_base", "WorkerBase.__init__", _check_worker)
    with suppress(UnsupportedSetup):  # those two hooks say so, if the plugin is on
        adapter.load("install").install()
        hook("vllm.entrypoints.serve.instrumentator.metrics", "attach_router", _add_metrics)


def admit_our_key() -> None:
    """A spawned engine reads `additional_config` before it loads plugins, so this comes first."""
    with suppress(UnsupportedSetup):
        adapter.load("install").admit_our_key()


def is_on(settings: object) -> bool:
    """`settings` is anything of vLLM's that has `additional_config`."""
    return Options.parse(getattr(settings, "additional_config", None)).enabled


def hook(module: str, name: str, wrapper: Callable[..., object]) -> None:
    """Wraps `name` once its module is imported. If it has gone, `check_hooks` stops the launch."""
    _hooked.add(f"{module}:{name}")

    def wrap(loaded: ModuleType) -> None:
        with suppress(AttributeError):
            wrapt.wrap_function_wrapper(loaded, name, wrapper)

    wrapt.register_post_import_hook(wrap, module)


def check_hooks() -> None:
    """By the host's files, since a module that has gone is never imported."""
    release = adapter.release()
    if gone := [f"  - {name}\n" for name in sorted(_hooked) if not INSTALLED.has(name)]:
        raise UnsupportedSetup(
            "These functions of the host, through which ascend-spec acts, have gone:\n"
            + "".join(gone)
            + f"Install vllm and vllm-ascend {release} unpatched, or switch the plugin off."
        )


def _check_launch(
    create: Callable[..., "VllmConfig"], engine_args: "EngineArgs", args: tuple, kwargs: dict
) -> "VllmConfig":
    """In the front end, so that a refusal is the last thing that the user reads."""
    if not is_on(engine_args):
        return create(*args, **kwargs)
    check_hooks()
    return adapter.load("install").launch(engine_args, functools.partial(create, *args, **kwargs))


def _add_metrics(
    attach: Callable[..., None], _: None, args: tuple["FastAPI"], kwargs: dict
) -> None:
    attach(*args, **kwargs)
    if is_on(getattr(args[0].state, "args", None)):
        from ascend_spec.hosts.common.metrics import extend_metrics

        extend_metrics(args[0])


def _check_worker(init: Callable[..., None], worker: object, args: tuple, kwargs: dict) -> None:
    """A program can build its VllmConfig without EngineArgs."""
    init(*args, **kwargs)
    if is_on(getattr(worker, "vllm_config", None)):
        check_hooks()
