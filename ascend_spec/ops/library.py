"""Compiles the ops' library. This needs no device, and does not import torch_npu."""

import os
import re
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import ascend_spec_kernels
from ascend_spec.build import BuildError, build

# CANN compiles the same code for every chip of a series, and its runtime accepts that code on any
# of them. So one chip stands for each series, as in vllm-ascend's images, and all the names of a
# series share a cache entry. Plain "ascend910b" is absent: to CANN, that is an older chip.
_SERIES = {
    "ascend910b1": r"910b|ascend910b[1-4][-\w]*",  # Atlas A2
    "ascend910_9391": r"910c|ascend910_93\d\d",  # Atlas A3
}


def chip_to_compile_for(name: str) -> str:
    """`name` is a value of SOC_VERSION, or a card's name, which ends with its chip."""
    for chip, spellings in _SERIES.items():
        if re.fullmatch(rf"(.* )?({spellings})", name, re.IGNORECASE):
            return chip
    raise BuildError(
        f"ascend-spec has no kernels for the chip {name!r}. It needs an Atlas A2 "
        "(SOC_VERSION=910b, or a full name such as ascend910b3) or an Atlas A3 "
        "(SOC_VERSION=910c, or a full name such as ascend910_9391)."
    )


def build_library(chip: str) -> Path:
    """The library that registers the ops, from the cache if it is there."""
    project, torch_npu = Path(ascend_spec_kernels.__file__).parent, _torch_npu_folder()
    sources = [project, torch_npu / "include" / "torch_npu"]
    if cann := os.environ.get("ASCEND_HOME_PATH", ""):
        cann = os.path.realpath(cann)  # it is often a link, which an upgrade points elsewhere
        sources.append(Path(cann, "include", "version"))
    defines: dict[str, str | Path] = {
        "SOC_VERSION": chip_to_compile_for(chip),
        "ASCEND_HOME_PATH": cann,
        "ASCEND_PYTHON_EXECUTABLE": Path(sys.executable),
        "TORCH_NPU_DIR": torch_npu,
        "TORCH_NPU_VERSION": metadata.version("torch_npu"),
    }
    return build("ops", project, sources, defines) / "libascend_spec_ops.so"


def _torch_npu_folder() -> Path:
    spec = find_spec("torch_npu")
    if spec is None or spec.origin is None:
        raise BuildError(
            "The ops are compiled against torch_npu, which is not installed. Install it, or use "
            "`ascend-spec emulate`."
        )
    return Path(spec.origin).parent
