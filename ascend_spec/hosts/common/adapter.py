"""Picks the adapter for the installed vLLM and vllm-ascend.

An adapter is a package with the modules `install` (its hooks), `support` (what it refuses) and
`watch` (what the tools may see of it).
"""

import importlib
from contextlib import suppress
from importlib import metadata
from types import ModuleType

from packaging.version import InvalidVersion, Version

from ascend_spec.config import UnsupportedSetup

_ADAPTERS: dict[tuple[int, ...], str] = {(0, 23, 0): "ascend_spec.hosts.v1"}
_TESTED = " or ".join(".".join(map(str, release)) for release in _ADAPTERS)


def installed() -> str:
    """The adapter's package. Raises UnsupportedSetup if there is none."""
    _release("vllm")
    return _ADAPTERS[_release("vllm-ascend")]


def load(module: str) -> ModuleType:
    return importlib.import_module(f"{installed()}.{module}")


def _release(package: str) -> tuple[int, ...]:
    try:
        found = metadata.version(package)
    except metadata.PackageNotFoundError:
        raise UnsupportedSetup(f"ascend-spec needs {package} {_TESTED}: install it.") from None
    with suppress(InvalidVersion):
        version = Version(found)
        if version.release in _ADAPTERS and not version.is_prerelease:
            return version.release
    raise UnsupportedSetup(
        f"ascend-spec is tested with {package} {_TESTED}, but {found} is installed. "
        f"Install {_TESTED}, or switch the plugin off."
    )
