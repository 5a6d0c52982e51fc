"""Prepares the environment in which a command, and its children, see the emulated NPU."""

import functools
import os
from collections.abc import Mapping
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from packaging.version import Version

from ascend_spec.emulator import vendor

SITE = Path(__file__).parent / "site"
HOSTS = ("0.23", "0.35")  # releases of vllm-ascend. The first is the default
MEMORY_VARIABLE = "ASCEND_SPEC_EMULATED_GIB"
LIKE_HARDWARE_VARIABLE = "ASCEND_SPEC_LIKE_HARDWARE"
CHIP_VARIABLE = "ASCEND_SPEC_EMULATED_CHIP"
DEFAULT_MEMORY_GIB = 4.0
CHIPS = ("A2", "A3")

_DEFAULTS = {
    # vLLM 0.23 cannot save or load compiled graphs under torch 2.13.
    "VLLM_USE_AOT_COMPILE": "0",
    "VLLM_DISABLE_COMPILE_CACHE": "1",
    # Some of vllm-ascend's ops return their input. Hardware's torch 2.10 allows that; 2.13 warns,
    # or raises where the variable CI is set.
    "TORCHINDUCTOR_ERROR_ON_CUSTOM_OP_ALIASING": "0",
    # All emulated cards are in this machine, and their use is no NPU usage to report.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
}


def requirements(host: str) -> str:
    """What to install for that release, as a file for pip."""
    names = ("requirements.txt", f"requirements-{host}.txt")
    return "".join(Path(__file__).with_name(name).read_text() for name in names)


def real_torch_npu() -> Path | None:
    """Where the vendor's torch_npu is installed, if it is."""
    spec = PathFinder.find_spec("torch_npu")
    if spec is None or spec.origin is None or SITE.resolve() in Path(spec.origin).resolve().parents:
        return None
    return Path(spec.origin).parent


def is_active() -> bool:
    """Whether this process was started on the emulated NPU."""
    return (
        MEMORY_VARIABLE in os.environ
        and PathFinder.find_spec("torch_npu") is not None
        and not real_torch_npu()
    )


def is_like_hardware() -> bool:
    """Whether this process is to run the host's Triton kernels, custom ops and graph compiler."""
    return os.environ.get(LIKE_HARDWARE_VARIABLE) == "1"


@functools.cache
def has_runner_v2() -> bool:
    """Whether the installed vllm-ascend is one of those that have dropped the first runner."""
    try:
        return Version(metadata.version("vllm_ascend")).release >= (0, 35)
    except metadata.PackageNotFoundError:
        return False


def runs_triton() -> bool:
    """Runner V2 prepares its inputs and samples with Triton kernels, so it has them in any mode."""
    return is_like_hardware() or has_runner_v2()


def chip() -> str:
    """The kind of Atlas card that this process sees."""
    name = os.environ.get(CHIP_VARIABLE, CHIPS[0])
    if name.strip().upper() not in CHIPS:
        raise ValueError(f"{CHIP_VARIABLE} must be {' or '.join(CHIPS)}, but is {name!r}")
    return name.strip().upper()


def environment(
    base: Mapping[str, str], memory_gib: float, like_hardware: bool = False
) -> dict[str, str]:
    """`base` may be that of either mode. Raises `vendor.NotInstalled` if the mode cannot run."""
    if like_hardware or has_runner_v2():
        vendor.folder()
    env = {**_DEFAULTS, **base, MEMORY_VARIABLE: str(memory_gib)}
    env[LIKE_HARDWARE_VARIABLE] = str(int(like_hardware))
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SITE), base.get("PYTHONPATH")]))
    env.pop("ASCEND_HOME_PATH", None)  # CANN's kernels cannot run on host memory
    return env
