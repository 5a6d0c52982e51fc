"""What the plugin adds to an engine core. It is imported with the plugin off too."""

from collections.abc import Callable
from typing import Any

from ascend_spec.hosts.common import adapter
from ascend_spec.hosts.common.switch import hook, is_on

_starting: list[Any] = []  # the core whose scheduler is built next


def install() -> None:
    """A spawned core loads plugins inside its constructor, too late for a hook around that."""
    hook("vllm.v1.engine.core", "EngineCore._initialize_kv_caches", _note_core)
    hook("vllm.v1.core.sched.scheduler", "Scheduler.__init__", _extend_scheduler)


def _note_core(stock: Callable[..., object], core: Any, args: tuple, kwargs: dict) -> object:
    result = stock(*args, **kwargs)
    _starting[:] = [core] if is_on(core.vllm_config) else []
    return result


def _extend_scheduler(
    build: Callable[..., None], scheduler: Any, args: tuple, kwargs: dict
) -> None:
    build(*args, **kwargs)
    if not _starting:
        return
    from ascend_spec.core.stats import PaceReport
    from ascend_spec.hosts.common.reports import CoreReports

    core = _starting.pop()
    core.ascend_spec_pacing = pacing = adapter.load("install").pace(core, scheduler)
    CoreReports(core, scheduler, pacing.report if pacing else PaceReport)
