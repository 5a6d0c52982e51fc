"""--like-hardware: the host finds Triton, its custom ops and npugraph_ex, as on an Atlas A2."""

import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType

import wrapt

from ascend_spec.emulator import launcher, vendor
from ascend_spec.emulator.host_shims import settings
from ascend_spec.emulator.ops import custom, fusion_patterns
from ascend_spec.emulator.placeholders import add_module


def _adapt_triton(module: ModuleType) -> None:
    from ascend_spec.emulator.triton_ascend import install

    install()


def _insist_on_triton(module: ModuleType) -> None:
    if not module.HAS_TRITON:  # vLLM swallows the error, and would take its other branches
        raise RuntimeError("--like-hardware: vLLM could not load Triton. Its log has the cause.")


def _stand_in_for_the_extension(module: ModuleType) -> None:
    """The host uses its custom ops if this library of theirs imports."""
    add_module("vllm_ascend.vllm_ascend_C")


def register() -> None:
    if not launcher.is_like_hardware():
        return
    sys.meta_path.insert(sys.meta_path.index(PathFinder), vendor.Finder())
    os.environ["TRITON_INTERPRET"] = "1"
    custom.register()
    fusion_patterns.register()
    settings.restrict()
    wrapt.register_post_import_hook(_adapt_triton, "triton")
    wrapt.register_post_import_hook(_insist_on_triton, "vllm.triton_utils")
    wrapt.register_post_import_hook(_stand_in_for_the_extension, "vllm_ascend")
