"""Calls that work on an A2 or A3, but take it milliseconds. They are refused to the plugin alone.

docs/internals/verifier.md has the vendor's sources for each.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from ascend_spec.emulator.device.work import DeviceError

_LONGEST_SCAN = 64  # of integers along a last axis, which goes one element at a time
_LONGEST_SCATTER = 50 * 24_576
_LONGEST_SORT = 4096
_GO_BETWEENS = ("torch", "ascend_spec.emulator", "vllm_ascend.sample.sampler")


def _scan(x: Tensor, dim: int, *rest: object) -> bool:
    is_last = x.ndim > 0 and dim % x.ndim == x.ndim - 1
    return is_last and not x.is_floating_point() and x.shape[dim] > _LONGEST_SCAN


def _scatter(x: Tensor, dim: int, *rest: object) -> bool:
    return x.shape[dim] > _LONGEST_SCATTER


_RULES: dict[str, tuple[Callable[..., bool], str]] = {
    "cumsum": (_scan, "a long scan of integers along a last axis goes one element at a time"),
    "searchsorted": (lambda *args: True, "it runs on the AI CPU"),
    "scatter": (_scatter, "along so long an axis it runs on the AI CPU"),
    "scatter_add": (_scatter, "along so long an axis it runs on the AI CPU"),
    "sort": (lambda x, *rest: x.numel() > _LONGEST_SORT, "a cut-off needs no sort"),
}


def is_the_plugins_call() -> bool:
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(_GO_BETWEENS):
        frame = frame.f_back
    return bool(frame) and frame.f_globals.get("__name__", "").startswith("ascend_spec.")


def refusal(name: str, cause: str) -> DeviceError:
    return DeviceError(f"{name} is too slow on a card for ascend-spec to call: {cause}")


def check(name: str, args: Sequence[object]) -> None:
    """`name` is an aten op's, with no overload."""
    is_slow, cause = _RULES.get(name.removeprefix("aten::").rstrip("_"), (None, ""))
    if is_slow and is_slow(*args) and is_the_plugins_call():
        raise refusal(name, cause)
