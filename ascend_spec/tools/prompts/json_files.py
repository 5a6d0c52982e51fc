"""Reads JSON and JSON Lines, one record at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.prompts import limits
from ascend_spec.tools.prompts.documents import Placed, list_records, object_records
from ascend_spec.tools.prompts.source import Text

_CHUNK = 2**16
_LONGEST_TOKEN = 16  # but for strings and numbers
_NOT_SPACE = re.compile(r"\S")


def _integer(digits: str) -> int:
    if len(digits) > limits.DIGITS:
        raise OverflowError
    return int(digits)


_DECODER = json.JSONDecoder(parse_int=_integer)


@contextmanager
def _within_limits(place: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise limits.too_deep(place) from None
    except OverflowError:
        raise CouldNotRun(
            f"{place}: a number is longer than the limit of {limits.DIGITS:,} digits."
        ) from None


def _fault(place: str, error: json.JSONDecodeError) -> str:
    near = error.doc[max(0, error.pos - 12) : error.pos + 12]
    return f"{place}: not JSON: {error.msg.removesuffix(' at')}, near {near!r}."


def parse(text: str, place: str) -> object:
    limits.check_unparsed_json(text, place)
    try:
        with _within_limits(place):
            value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise CouldNotRun(_fault(place, error)) from None
    limits.check_shape(value, place)
    return value


def _parsed_or_none(text: str) -> object:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError, OverflowError):
        return None


def _first_of_several_lines(text: Text) -> object:
    first, _, others = text.head.strip().partition("\n")
    return _parsed_or_none(first) if others else None


def looks_like_json(text: Text) -> bool:
    first = _first_of_several_lines(text)
    return bool(
        re.match(r'[\[\s]*\{\s*"', text.head)
        or (first and isinstance(first, list))
        or isinstance(_parsed_or_none(text.head), dict | list)
        or (not text.head_is_all and re.match(r'[\[\s]*\[\s*"', text.head))
    )


class _Document:
    """Steps over the outer brackets and commas, and has `json` decode what they hold."""

    def __init__(self, text: Text) -> None:
        self._text, self._buffer, self._at, self._line = text, "", 0, 1
        self._passed = 0  # characters

    def _read_more(self) -> bool:
        more = self._text.read(max(_CHUNK, len(self._buffer) - self._at))
        self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _move_to(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._at, end)
        self._passed += end - self._at
        self._at = end

    def _next(self) -> str:
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._move_to(len(self._buffer))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found.group()

    def _take(self, *marks: str) -> str:
        if (mark := self._next()) not in marks:
            place = self._text.place(self._line)
            raise CouldNotRun(f"{place}: not JSON: Expecting {' or '.join(map(repr, marks))}.")
        self._at += 1
        return mark

    def _value(self) -> object:
        self._next()
        place = self._text.place(self._line)
        while True:
            fault = None
            try:
                with _within_limits(place):
                    value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                line = self._line + self._buffer.count("\n", self._at, error.pos)
                fault = _fault(self._text.place(line), error)
                end = len(self._buffer) if error.msg.startswith("Unterminated") else error.pos
            size = end - self._at
            if size > limits.RECORD_CHARACTERS:
                raise limits.too_long(place, limits.RECORD_CHARACTERS)
            limits.check_unparsed_json(self._buffer[self._at : end], place)
            if end + _LONGEST_TOKEN > len(self._buffer) and self._read_more():
                continue  # it may have been cut short
            if fault:
                raise CouldNotRun(fault)
            self._move_to(self._at + size)
            return value

    def _members(self, opening: str, closing: str) -> Iterator[str]:
        """Stops in front of each member, which the caller then reads."""
        self._take(opening)
        if self._next() == closing:
            self._take(closing)
            return
        while True:
            self._next()
            yield self._text.place(self._line)
            if self._take(",", closing) == closing:
                return

    def _array(self) -> Placed:
        places = enumerate(self._members("[", "]"), 1)
        return ((f"{place}, item {number}", self._value()) for number, place in places)

    def _object(self, place: str) -> Iterator[tuple[str, object]]:
        size = 0
        for _ in self._members("{", "}"):
            start, key = self._passed, str(self._value())
            self._take(":")
            if key.lower() == "prompts" and self._next() == "[":
                yield key, self._array()
                continue
            yield key, self._value()
            if (size := size + self._passed - start) > limits.RECORD_CHARACTERS:
                raise limits.too_long(place, limits.RECORD_CHARACTERS)

    def records(self) -> Placed:
        while mark := self._next():
            place = self._text.place(self._line)
            if mark == "[":
                yield from list_records(self._array())
            elif mark == "{":
                yield from object_records(place, self._object(place))
            else:
                yield place, self._value()


def read_json(text: Text) -> Placed:
    if _first_of_several_lines(text) is None:
        return _Document(text).records()
    lines = ((text.place(number), line) for number, line in text.filled_lines())
    return ((place, parse(line, place)) for place, line in lines)
