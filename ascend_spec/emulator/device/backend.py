"""Loads the C++ half of the device: memory, and torch's PrivateUse1 registration."""

import ctypes
import importlib.util
import os
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, cast

from torch import Tensor

from ascend_spec.build import build
from ascend_spec.emulator.launcher import DEFAULT_MEMORY_GIB, MEMORY_VARIABLE, SITE


class Block(Protocol):
    """One allocation."""

    freed_at: int  # a tick, or 0 while it is live


class Pool(Protocol):
    """The memory that some graphs share. It is released with the last reference to it."""


class MemoryStats(Protocol):
    allocated: int
    reserved: int
    peak: int
    capacity: int
    allocations: int


class Native(Protocol):
    """What csrc/module.cpp exports."""

    memory: MemoryStats
    allocate_from: Callable[[Pool | None], None]
    Pool: Callable[[], Pool]
    tick: Callable[[], int]
    host_alias: Callable[[Tensor], tuple[Tensor, Block | None]]
    weak_reference: Callable[[Tensor], Tensor]
    thin_matmul: Callable[[Tensor, Tensor, Tensor], bool]
    current_device: Callable[[], int]
    set_device: Callable[[int], None]
    set_kernel_launcher: Callable[[Callable[[str, Callable[[], None], list[Block]], None]], None]
    wrap_number: Callable[[float], Tensor]
    is_wrapped_number: Callable[[Tensor], bool]


def _load() -> Native:
    source = Path(__file__).parents[1] / "csrc"
    defines = {"PYTHON_INCLUDE_DIR": sysconfig.get_path("include")}
    path = build("emulated-npu", source, [source, SITE], defines) / "emulated_npu.so"
    ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)  # kernel libraries link to LaunchKernel
    spec = importlib.util.spec_from_file_location("emulated_npu", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.memory.capacity = int(float(os.environ.get(MEMORY_VARIABLE, DEFAULT_MEMORY_GIB)) * 2**30)
    return cast(Native, module)


device = _load()
