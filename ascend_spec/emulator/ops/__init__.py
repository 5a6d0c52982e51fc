"""The ops of torch_npu and of vllm-ascend. Importing this package defines those of every module."""

import importlib
import pkgutil

from ascend_spec.emulator.ops import registry

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["registry"]
