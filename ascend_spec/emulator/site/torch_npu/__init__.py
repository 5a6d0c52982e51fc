"""Stands in for torch_npu. `ascend-spec emulate` puts this folder first on the import path."""

import sys

__version__ = "2.10.0.post4+emulated"


def _autoload() -> None:
    """torch calls this as it loads. Importing this module has done the work, or is about to."""


def _install() -> None:
    from ascend_spec.emulator.install import install

    install(sys.modules[__name__])


_install()
