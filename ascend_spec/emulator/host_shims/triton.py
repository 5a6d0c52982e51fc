"""The host finds a Triton that runs its kernels on the emulated NPU."""

import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType

import wrapt

from ascend_spec.emulator import launcher, vendor


def _adapt_triton(module: ModuleType) -> None:
    from ascend_spec.emulator.triton_ascend import install

    install()


def _insist_on_triton(module: ModuleType) -> None:
    if not module.HAS_TRITON:  # vLLM swallows the error, and would take its other branches
        raise RuntimeError("vLLM could not load the emulated NPU's Triton. Its log has the cause.")


def register() -> None:
    if not launcher.runs_triton():
        return
    sys.meta_path.insert(sys.meta_path.index(PathFinder), vendor.Finder())
    os.environ["TRITON_INTERPRET"] = "1"
    wrapt.register_post_import_hook(_adapt_triton, "triton")
    wrapt.register_post_import_hook(_insist_on_triton, "vllm.triton_utils")
