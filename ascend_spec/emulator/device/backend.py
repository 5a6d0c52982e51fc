"""Loads the C++ half of the device: memory, and torch's PrivateUse1 registration."""

import ctypes
import importlib.util
import os
import sysconfig
from pathlib import Path
from typing import Any

from ascend_spec.build import build
from ascend_spec.emulator.launcher import DEFAULT_MEMORY_GIB, MEMORY_VARIABLE, SITE


def _load() -> Any:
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
    return module


device = _load()
