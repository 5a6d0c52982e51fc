"""What a file may not exceed, so that a damaged one is refused quickly."""

import re

from ascend_spec.observe.runs import CouldNotRun

RECORD_CHARACTERS = 64_000_000
YAML_RECORD_CHARACTERS = 1_000_000  # its parser is far slower than the others
RECORD_VALUES = 2_000_000
DEPTH = 100
DIGITS = 4300  # as Python's own limit, which older versions lack
GZIP_RATIO = 300

_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')


def too_long(place: str, most: int) -> CouldNotRun:
    return CouldNotRun(f"{place}: a record is longer than the limit of {most:,} characters.")


def too_deep(place: str) -> CouldNotRun:
    return CouldNotRun(f"{place}: a record is nested deeper than the limit of {DEPTH} levels.")


def too_many(place: str) -> CouldNotRun:
    return CouldNotRun(f"{place}: a record has over the limit of {RECORD_VALUES:,} values.")


def check_unparsed_json(text: str, place: str) -> None:
    """A parsed value takes twenty times the memory of its text, so its commas are counted first."""
    if text.count(",") <= RECORD_VALUES:
        return
    commas, start = 0, 0
    for string in _JSON_STRING.finditer(text):
        commas, start = commas + text.count(",", start, string.start()), string.end()
        if commas > RECORD_VALUES:
            break
    if commas + text.count(",", start) > RECORD_VALUES:
        raise too_many(place)


def check_shape(record: object, place: str) -> None:
    """A value counts each time that it is used: YAML's aliases can multiply it without end."""
    level, values = [record], 0
    for _ in range(DEPTH + 1):
        nests = [each for each in level if isinstance(each, dict | list)]
        if not nests:
            return
        if (values := values + sum(map(len, nests))) > RECORD_VALUES:
            raise too_many(place)
        level = [v for each in nests for v in (each.values() if isinstance(each, dict) else each)]
    raise too_deep(place)
