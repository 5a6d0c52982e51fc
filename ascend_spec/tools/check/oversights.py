"""What a line loses before vLLM makes its config."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from ascend_spec.checkpoint.rules import Finding
from ascend_spec.tools.json_flags import NAMES, JsonFlag

_PLUGIN = "ascend_spec"  # the name of its entry points


def unlisted_plugin(environment: Mapping[str, str]) -> Iterator[Finding]:
    listed = environment.get("VLLM_PLUGINS")
    if listed is not None and _PLUGIN not in listed.split(","):
        message = f"vLLM loads only the plugins in VLLM_PLUGINS={listed}: add {_PLUGIN} to it."
        yield Finding("fatal", "launch", message)


def repeated_flags(words: Sequence[str]) -> Iterator[Finding]:
    for flag in (JsonFlag.find(name, words) for name in NAMES):
        if flag.loses_settings:
            yield Finding(
                "warning",
                "flags",
                f"{flag.name} is given more than once, and vLLM keeps only the last. Give this in "
                f"place of them all: {shlex.join(flag.words())}",
            )
