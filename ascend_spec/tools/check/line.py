"""Finds a pasted `vllm serve` line or script among the arguments, and takes it apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.check.script import ASSIGNMENT, UNKNOWN, Script

_LAUNCHERS = ("--", "env", "exec", "nohup")  # they change nothing that a launch checks
_HAS_A_LAUNCH = re.compile(r"\bvllm\s+serve\s|\s-m\s+vllm\.entrypoints\.")
_LOADS_CODE = re.compile(r"LD_\w+|PYTHON\w+|PATH")  # variables, which are therefore not set


@dataclass(frozen=True)
class Line:
    environment: dict[str, str]
    words: list[str]  # those after `vllm serve`


def split_off(arguments: Sequence[str]) -> tuple[list[str], Line | None]:
    """Our own arguments, and the line. It may have been quoted as one, or be in a quoted script."""
    words = list[str]()
    for word in arguments:
        words += _launch_in(word, words) if _HAS_A_LAUNCH.search(word) else [word]
    if not (program := _program(words)):
        return list(arguments), None
    start = program.start
    while start and (words[start - 1] in _LAUNCHERS or ASSIGNMENT.fullmatch(words[start - 1])):
        start -= 1
    own, rest = words[:start], words[program.stop :]
    for word in (word for word in rest if UNKNOWN in word):
        raise CouldNotRun(
            f"Only running the script would give {word.partition(UNKNOWN)[2]}. Write its value in."
        )
    line = Line(_environment(words[start : program.start]), [w for w in rest if w != "--json"])
    return own + ["--json"] * ("--json" in rest), line


def _environment(words: Sequence[str]) -> dict[str, str]:
    settings = {found[1]: found[2] for found in map(ASSIGNMENT.fullmatch, words) if found}
    return {k: v for k, v in settings.items() if UNKNOWN not in v and not _LOADS_CODE.fullmatch(k)}


def _program(words: Sequence[str]) -> range | None:
    """The places of the words that start a server."""
    for at, (word, following) in enumerate(pairwise(words)):
        if word.rpartition("/")[2] == "vllm" and following == "serve":
            return range(at, at + 2)
        if word == "-m" and following.startswith("vllm.entrypoints."):
            pythons = [n for n in range(at) if words[n].rpartition("/")[2].startswith("python")]
            return range(max(pythons, default=at), at + 2 + (words[at + 2 : at + 3] == ["serve"]))
    return None


def _launch_in(text: str, earlier: Sequence[str]) -> list[str]:
    """From its variables on. A program in front of the server, such as taskset, is left out."""
    script = Script(_environment(earlier))
    launches = [(words, found) for words in script.commands(text) if (found := _program(words))]
    if len(launches) != 1:
        raise CouldNotRun(f"The script starts {len(launches)} servers. Give one that starts one.")
    ((words, program),) = launches
    return [*filter(ASSIGNMENT.fullmatch, words[: program.start]), *words[program.start :]]
