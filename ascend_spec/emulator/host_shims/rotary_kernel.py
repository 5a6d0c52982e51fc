"""The host's rotary Triton kernel takes a row at a time, which would be most of a step's cost.

In the default mode its launch stays as it is, and the same arithmetic runs on all rows at once.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
import wrapt
from torch import Tensor

from ascend_spec.emulator import launcher


def _rotate(heads: Tensor, table: Tensor, in_halves: bool) -> None:
    """`heads` is [rows, heads, size], and `table` has each row's cosines and then its sines."""
    cos, sin = table[:, None].float().chunk(2, -1)
    turning = heads[..., : table.shape[1]]
    parts = turning.chunk(2, -1) if in_halves else (turning[..., ::2], turning[..., 1::2])
    a, b = (part.float() for part in parts)
    torch._foreach_copy_(parts, (a * cos - b * sin, b * cos + a * sin))


def _run(interpret: Callable[..., None], grid: list[int], arguments: dict[str, Any]) -> None:
    table, positions = arguments["cos_sin_ptr"], arguments["pos_ptr"]
    is_usual = (
        table is not None
        and table.shape[1] == arguments["rope_dim"]
        and positions.is_contiguous()
        and 0 <= positions.min() <= positions.max() < len(table)
    )
    if not is_usual:
        return interpret(grid, arguments)
    for name in ("q_ptr", "k_ptr"):
        _rotate(arguments[name], table[positions], arguments["IS_NEOX_STYLE"])


def _speed_up(module: ModuleType) -> None:
    kernel = module._triton_rope
    kernel._interpret = partial(_run, kernel._interpret)


def register() -> None:
    if launcher.runs_triton() and not launcher.is_like_hardware():
        wrapt.register_post_import_hook(_speed_up, "vllm_ascend.ops.triton.rope")
