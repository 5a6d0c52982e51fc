"""Checks that the host's functions are those that our wrappers were written for.

A wrapper relies on the body of the function that it wraps, which a version number does not pin:
hosts are patched in place, and built from branches. So a module that wraps one declares

    RELIES_ON = ("vllm.v1.core.sched.scheduler:Scheduler.update_from_output",)

and locks/ has its fingerprint in each release of vllm-ascend. `make host-lock` writes those files.
"""

import functools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.version import Version

from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.common import adapter
from ascend_spec.hosts.common.sources import INSTALLED

LOCKS = Path(__file__).with_name("locks")

Lock = dict[str, str | None]  # None for a function that only another host has


@functools.cache
def locks_of(release: str) -> list[Lock]:
    """Those of its pre-releases and post-releases too."""
    own = [path for path in LOCKS.glob("*.json") if Version(path.stem).base_version == release]
    return [json.loads(path.read_bytes()) for path in sorted(own)]


def changed(functions: Iterable[str]) -> list[str]:
    """Those that are as in no lock of the installed release."""
    locks = locks_of(adapter.release())
    return [
        function
        for function in functions
        if INSTALLED.fingerprint(function)
        not in [own[function] for own in locks if function in own]
    ]


def require(relied_on: Mapping[str, Iterable[str]]) -> None:
    """`relied_on` is keyed by the part of the plugin that relies on those functions."""
    lines = [
        f"  - {function}, which {part} relies on\n"
        for part, functions in relied_on.items()
        for function in changed(functions)
    ]
    if lines:
        raise UnsupportedSetup(
            "These functions of the host differ from those that ascend-spec was written for:\n"
            + "".join(lines)
            + f"Install vllm and vllm-ascend {adapter.release()} unpatched, or switch the plugin "
            'off. To go on at the risk of wrong output, set the option "check_host": false.'
        )
