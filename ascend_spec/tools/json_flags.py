"""vLLM's flags that take a JSON object. Of several with one name, vLLM keeps only the last."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

ADDITIONAL, COMPILATION, SPECULATIVE = NAMES = tuple(
    f"--{kind}-config" for kind in ("additional", "compilation", "speculative")
)
_SHORT = {"-cc": COMPILATION, "-sc": SPECULATIVE}


@dataclass(frozen=True)
class JsonFlag:
    name: str
    objects: list[dict[str, Any]]  # in vLLM's order. Its dotted forms make one, which comes last
    other_words: list[str]

    @classmethod
    def find(cls, name: str, words: Sequence[str]) -> "JsonFlag":
        whole, dotted, others, rest = [], dict[str, dict[str, Any]](), [], iter(words)
        for word in rest:
            spelling, *keys = word.partition("=")[0].split(".")
            if _SHORT.get(spelling, spelling.replace("_", "-")) != name:
                others.append(word)
            elif keys:
                dotted[spelling] = merged(
                    dotted.get(spelling, {}), _nested(keys, _text(word, rest))
                )
            elif isinstance(value := _parsed(_text(word, rest)), dict):
                whole.append(value)
        return cls(name, [*whole, *dotted.values()], others)

    @property
    def meant(self) -> dict[str, Any]:
        return reduce(merged, self.objects, {})

    @property
    def loses_settings(self) -> bool:
        return bool(self.objects) and self.objects[-1] != self.meant

    def words(self, **changes: object) -> list[str]:
        """One flag that has all the settings."""
        return [self.name, json.dumps(merged(self.meant, changes), ensure_ascii=False)]


def merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    both = [key for key in first if all(isinstance(own.get(key), dict) for own in (first, second))]
    return first | second | {key: merged(first[key], second[key]) for key in both}


def _text(word: str, rest: Iterator[str]) -> str:
    _, equals, value = word.partition("=")
    return value if equals else next(rest, "")


def _parsed(text: str) -> object:
    with suppress(ValueError):
        return json.loads(text)
    return text


def _nested(keys: list[str], text: str) -> dict[str, Any]:
    """A last key that ends in `+` takes a list."""
    key, *inner = keys
    if inner:
        return {key: _nested(inner, text)}
    return {key[:-1]: text.split(",")} if key.endswith("+") else {key: _parsed(text)}
