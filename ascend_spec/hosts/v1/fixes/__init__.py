"""Corrections to faults of vLLM and vllm-ascend 0.23.0 themselves, one a file.

A fix is any module in a subfolder. It has `WRITTEN_FOR` (see hosts/common/wrapping.py), and any of

    apply_to_runner(runner)         once the KV cache exists, before any graph is captured
    is_needed(runner)               if only some runners need it
    apply_to_scheduler(scheduler)

Each changes one runner's or one scheduler's own objects, so an engine with the plugin off is left
as it is. They apply in the order of their names, and none may depend on that.
"""

import functools
import importlib
from pathlib import Path
from types import ModuleType

from ascend_spec.hosts.v1.host_types import Runner, Scheduler

FILES = sorted(Path(__file__).parent.glob("*/[!_]*.py"), key=lambda path: path.stem)


@functools.cache
def by_name() -> dict[str, ModuleType]:
    return {
        path.stem: importlib.import_module(f"{__name__}.{path.parent.name}.{path.stem}")
        for path in FILES
    }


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
