"""The AscendC ops. `load()` registers them as torch.ops.ascend_spec.*, for the core alone."""

import functools
import os
from pathlib import Path

import torch

from ascend_spec.ops.known_answers import self_test
from ascend_spec.ops.library import build_library


@functools.cache
def load() -> Path:
    """Compiles the ops if the cache lacks them, registers them, and tries each on the current card.

    The first call in a process waits for the device, so it must come outside any graph capture.
    """
    if not hasattr(torch, "npu"):
        raise RuntimeError("torch has no NPU. Install torch_npu, or use `ascend-spec emulate`.")
    library = build_library(os.environ.get("SOC_VERSION") or torch.npu.get_device_name())
    # CANN registers the kernels with its runtime as their library loads, so that must be up.
    torch.npu.synchronize()
    try:
        torch.ops.load_library(library)
    except OSError as error:
        raise RuntimeError(
            f"ascend-spec cannot load {library}: {error.__cause__ or error}. If a library or a "
            "symbol of CANN is missing, source CANN's set_env.sh."
        ) from error
    self_test()
    return library


@functools.cache
def vector_cores() -> int:
    """Of the current card. It is the best value for an op's `cores`."""
    return int(torch.get_device_module("npu").get_device_properties().vector_core_num)
