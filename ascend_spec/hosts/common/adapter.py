"""Picks the adapter for the installed vLLM and vllm-ascend.

An adapter is a package with the modules `install` (its hooks), `support` (its limits and
refusals), `obstacles` (what keeps a default option off), `offline` (how the tools start its
engine), `watch` (what they may see of a worker) and `assumes` (what `doctor` tests for it). Its
folder `fixes` corrects its host's own faults.
"""

import importlib
from contextlib import suppress
from importlib import metadata
from types import ModuleType

from packaging.version import InvalidVersion, Version

from ascend_spec.config import UnsupportedSetup

_ADAPTERS = {"0.23.0": "ascend_spec.hosts.v1", "0.35.0": "ascend_spec.hosts.v2"}
_PRE_RELEASES = ("0.35.0rc1",)  # the only ones that are accepted


def installed() -> str:
    """The adapter's package. Raises UnsupportedSetup if there is none."""
    return _ADAPTERS[release()]


def release() -> str:
    """Which both packages share."""
    of_vllm = _release("vllm", list(_ADAPTERS))
    return _release("vllm-ascend", [of_vllm])


def load(module: str) -> ModuleType:
    return importlib.import_module(f"{installed()}.{module}")


def _release(package: str, tested: list[str]) -> str:
    wanted = " or ".join(tested)
    try:
        found = metadata.version(package)
    except metadata.PackageNotFoundError:
        raise UnsupportedSetup(f"ascend-spec needs {package} {wanted}: install it.") from None
    with suppress(InvalidVersion):
        version = Version(found)
        is_known = not version.is_prerelease or version.public in _PRE_RELEASES
        if version.base_version in tested and is_known:
            return version.base_version
    raise UnsupportedSetup(
        f"ascend-spec is tested with {package} {wanted}, but {found} is installed. "
        f"Install {wanted}, or switch the plugin off."
    )
