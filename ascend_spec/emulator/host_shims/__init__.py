"""What vLLM and vllm-ascend need in order to run without CANN. No file of theirs is changed.

Each module here may have a `register()`, which sets its import hooks. One whose hooks suit a single
mode asks `launcher.is_like_hardware()`. docs/emulator.md lists the hooks as differences.
"""

import importlib
import pkgutil


def register() -> None:
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        if hasattr(module, "register"):
            module.register()
