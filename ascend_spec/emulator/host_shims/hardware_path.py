"""--like-hardware: the host finds its custom ops and npugraph_ex, as on an Atlas A2."""

from types import ModuleType

import wrapt

from ascend_spec.emulator import launcher
from ascend_spec.emulator.host_shims import settings
from ascend_spec.emulator.ops import custom, fusion_patterns, printing
from ascend_spec.emulator.placeholders import add_module


def _stand_in_for_the_extension(module: ModuleType) -> None:
    """The host uses its custom ops if this library of theirs imports."""
    add_module("vllm_ascend.vllm_ascend_C")


def register() -> None:
    if not launcher.is_like_hardware():
        return
    custom.register()
    fusion_patterns.register()
    printing.register()
    settings.restrict()
    wrapt.register_post_import_hook(_stand_in_for_the_extension, "vllm_ascend")
