"""Stands in for triton-ascend: plain Triton, whose interpreter runs kernels on the emulated NPU.

It relies on private names of the one Triton version that like-hardware.txt pins.
"""

from triton.backends import Backend, backends

from ascend_spec.emulator.triton_ascend import dialect, interpreter, launch, type_cache
from ascend_spec.emulator.triton_ascend.driver import Driver


def install() -> None:
    backends.clear()  # vLLM uses Triton only if it has exactly one driver
    backends["ascend"] = Backend(compiler=None, driver=Driver)
    dialect.install()
    interpreter.install()
    launch.install()
    type_cache.install()
