"""What a report says of how it was made: the engine's flags, and the versions."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata

_PACKAGES = ("ascend-spec", "vllm", "vllm-ascend", "torch", "torch-npu")
_SECRET_FLAG = "--hf-token"


def installed_versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def without_secrets(flags: Sequence[str]) -> list[str]:
    """Reports get committed. vLLM takes a flag with underscores too, or cut short."""
    kept, hide_next = [], False
    for word in flags:
        name, equals, _ = word.replace("_", "-").partition("=")
        is_secret = len(name) > len("--hf-") and _SECRET_FLAG.startswith(name)
        if is_secret and equals:
            word = f"{name}=hidden"
        kept.append("hidden" if hide_next and not word.startswith("--") else word)
        hide_next = is_secret and not equals
    return kept


def lines(flags: Sequence[str], versions: dict[str, str]) -> list[str]:
    named = ", ".join(f"{package} {version}" for package, version in versions.items())
    return [f"  flags: {shlex.join(flags) or 'none known'}", f"  versions: {named or 'not known'}"]
