"""Reads a pasted shell script as far as that takes no running: its variables, and its commands."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ascend_spec.observe.runs import CouldNotRun

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
UNKNOWN = "\0"  # marks a word whose value only a shell could give. Its source follows
_RUN = r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`"
_PIECE = rf"""'[^']*'|"(?:{_RUN}|\\.|[^"\\])*"|{_RUN}|\\.|[^\s'"\\;&|<>]"""
_TOKEN = re.compile(
    rf"""[^\S\n]+|\#.*?(?=\n|$)
    |(?P<redirection>(?:\d*|&)[<>]+&?\s*(?:{_PIECE})+)|(?P<end>[\n;&|])|(?P<word>(?:{_PIECE})+)""",
    re.DOTALL | re.VERBOSE,
)
_VARIABLE = r"\$\{(?P<braced>\w+)(?::?-(?P<default>[^}]*))?\}|\$(?P<bare>[A-Za-z_]\w*|[\d@*])"
_SUBSTITUTED = rf"{_VARIABLE}|(?P<run>{_RUN}|\$\{{[^}}]*\}})"
_IN_QUOTES = re.compile(rf"""\\(?P<escaped>[$`"\\])|{_SUBSTITUTED}""")
_IN_A_WORD = re.compile(
    rf"""'(?P<single>[^']*)'|"(?P<double>(?:{_RUN}|\\.|[^"\\])*)"|\\(?P<escaped>.)|{_SUBSTITUTED}""",
    re.DOTALL,
)
_BLANK = "\x01"  # a space at which the shell would split an unquoted variable


@dataclass
class Script:
    variables: dict[str, str] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)

    def commands(self, text: str) -> Iterator[list[str]]:
        """Each one's words, after those of `NAME=VALUE` for what has been exported so far."""
        for typed in _typed_commands(re.sub(r"\\[ \t]*\r?\n", "", text.lstrip("\ufeff"))):
            verb, *rest = typed
            if verb == "unset":
                self.variables = {k: v for k, v in self.variables.items() if k not in rest}
            elif verb == "export" or all(map(ASSIGNMENT.fullmatch, typed)):
                for word in rest if verb == "export" else typed:
                    self._assign(word, is_exported=verb == "export")
            else:
                own = [f"{k}={v}" for k, v in self.variables.items() if k in self.exported]
                yield own + [part for word in typed for part in self._words(word)]

    def _assign(self, word: str, is_exported: bool) -> None:
        name, equals, value = word.partition("=")
        self.exported.update([name] * is_exported)
        if equals:
            self.variables[name] = self._expanded(value).replace(_BLANK, " ")

    def _words(self, word: str) -> list[str]:
        if ASSIGNMENT.fullmatch(word):
            return [self._expanded(word).replace(_BLANK, " ")]
        parts = [part for part in self._expanded(word).split(_BLANK) if part]
        return parts or [""] * (word[0] in "'\"")

    def _expanded(self, word: str) -> str:
        def piece(found: re.Match[str]) -> str:
            if found["double"] is not None:
                return _IN_QUOTES.sub(self._value, found["double"])
            if found["single"] is not None or found["escaped"]:
                return found["single"] or found["escaped"] or ""
            value = self._value(found)
            return value if UNKNOWN in value else re.sub(r"\s", _BLANK, value)

        return _IN_A_WORD.sub(piece, word)

    def _value(self, found: re.Match[str]) -> str:
        name = found["braced"] or found["bare"] or ""
        value = found["escaped"] or self.variables.get(name, os.environ.get(name))
        if not value and found["default"] is not None:
            return self._expanded(found["default"]).replace(_BLANK, " ")
        return UNKNOWN + found[0] if value is None else value


def _typed_commands(text: str) -> Iterator[list[str]]:
    words, at = list[str](), 0
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise CouldNotRun(f"The line cannot be split into words, at {text[at : at + 30]!r}.")
        at = token.end()
        words += [token["word"]] * bool(token["word"])
        if words and (token["end"] or at == len(text)):
            yield words
            words = []
