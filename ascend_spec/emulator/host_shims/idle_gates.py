"""The gates' Triton kernel has a program for each core, though the first takes 64 rows.

Interpreting the others, whose rows are all masked, would be half of a hybrid's step.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import wrapt

from ascend_spec.emulator import launcher


def _run(interpret: Callable[..., None], grid: list[int], arguments: dict[str, Any]) -> None:
    rows_each = arguments["ROW_ITER"] * arguments["BLK_BATCHES"]
    busy = -(-arguments["NUM_BATCHES"] // max(rows_each, 1))
    interpret([min(grid[0], busy), *grid[1:]], arguments)


def _speed_up(module: ModuleType) -> None:
    kernel = module.fused_gdn_gating_kernel
    kernel._interpret = partial(_run, kernel._interpret)


def register() -> None:
    if launcher.runs_triton() and not launcher.is_like_hardware():
        wrapt.register_post_import_hook(_speed_up, "vllm_ascend.ops.triton.fused_gdn_gating")
