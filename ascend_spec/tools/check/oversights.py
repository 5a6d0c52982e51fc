"""What a line loses before vLLM makes its config."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from ascend_spec.checkpoint.rules import Finding
from ascend_spec.tools.json_flags import NAMES, JsonFlag

_PLUGIN = "ascend_spec"  # the name of its entry points
_QUOTED_VARIABLE = re.compile(r"""["'](VLLM_ASCEND_\w+)["']""")


def unlisted_plugin(environment: Mapping[str, str]) -> Iterator[Finding]:
    listed = environment.get("VLLM_PLUGINS")
    if listed is not None and _PLUGIN not in listed.split(","):
        message = f"vLLM loads only the plugins in VLLM_PLUGINS={listed}: add {_PLUGIN} to it."
        yield Finding("fatal", "launch", message)


def unread_variables(environment: Mapping[str, str]) -> Iterator[Finding]:
    """By the host's source, since it reads some outside its own list of them."""
    names = {name for name in environment if name.startswith("VLLM_ASCEND_")}
    if not names or not (package := find_spec("vllm_ascend")) or not package.origin:
        return
    for path in Path(package.origin).parent.rglob("*.py"):
        names -= set(_QUOTED_VARIABLE.findall(path.read_text("utf-8", "replace")))
    for name in sorted(names):
        yield Finding("warning", "dropped", f"This vllm-ascend does not read {name}: remove it.")


def repeated_flags(words: Sequence[str]) -> Iterator[Finding]:
    for flag in (JsonFlag.find(name, words) for name in NAMES):
        if flag.loses_settings:
            yield Finding(
                "warning",
                "flags",
                f"{flag.name} is given more than once, and vLLM keeps only the last. Give this in "
                f"place of them all: {shlex.join(flag.words())}",
            )
