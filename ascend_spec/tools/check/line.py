"""Finds a pasted `vllm serve` line among the arguments, and takes it apart."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ascend_spec.observe.runs import CouldNotRun

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_LAUNCHERS = ("--", "env", "exec", "nohup")  # they change nothing that a launch checks


@dataclass(frozen=True)
class Line:
    environment: dict[str, str]
    words: list[str]  # those after `vllm serve`


def split_off(arguments: Sequence[str]) -> tuple[list[str], Line | None]:
    """Our own arguments, and the line. It may have been quoted as one argument."""
    words = [part for word in arguments for part in _unquoted(word)]
    pairs = pairwise(words)
    serves = [program.rpartition("/")[2] == "vllm" and verb == "serve" for program, verb in pairs]
    if not any(serves):
        return list(arguments), None
    start = at = serves.index(True)
    while start and (words[start - 1] in _LAUNCHERS or _ASSIGNMENT.fullmatch(words[start - 1])):
        start -= 1
    settings = [
        (match[1], match[2]) for word in words[start:at] if (match := _ASSIGNMENT.fullmatch(word))
    ]
    own, rest = words[:start], words[at + 2 :]
    line = Line(dict(settings), [w for w in rest if w != "--json"])
    return own + ["--json"] * ("--json" in rest), line


def _unquoted(word: str) -> list[str]:
    if not re.search(r"\bvllm\s+serve\s", word):
        return [word]
    try:
        return shlex.split(re.sub(r"\\[ \t]*\r?\n", " ", word))
    except ValueError as error:
        raise CouldNotRun(f"The line cannot be split into words: {error}.") from None
