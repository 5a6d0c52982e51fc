"""The AscendC ops. After `load()`, they are torch.ops.ascend_spec.accept_tokens and .fill_metadata.

docs/kernels.md describes their arguments.
"""

import functools
import os
import sys
from pathlib import Path

import torch

import ascend_spec_kernels
from ascend_spec.build import build


@functools.cache
def load() -> Path:
    """Compiles the ops for this machine if that has not been done, and registers them."""
    if not hasattr(torch, "npu"):
        raise RuntimeError("torch has no NPU. Install torch_npu, or use `ascend-spec emulate`.")
    sources = Path(ascend_spec_kernels.__file__).parent
    defines = {
        "TORCH_NPU_DIR": str(Path(sys.modules["torch_npu"].__path__[0])),
        "ASCEND_HOME_PATH": os.environ.get("ASCEND_HOME_PATH", ""),
        "SOC_VERSION": os.environ.get("SOC_VERSION") or torch.npu.get_device_name(),
    }
    headers = Path(defines["TORCH_NPU_DIR"], "include", "torch_npu")
    folder = build("ops", sources, [sources, headers], defines)
    torch.ops.load_library(library := folder / "libascend_spec_ops.so")
    return library
