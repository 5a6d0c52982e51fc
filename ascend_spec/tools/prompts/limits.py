"""What a file may not exceed, so that a damaged one is refused quickly."""

from ascend_spec.observe.runs import CouldNotRun

RECORD_CHARACTERS = 64_000_000
YAML_RECORD_CHARACTERS = 1_000_000  # its parser is far slower than the others
RECORD_VALUES = 2_000_000
DEPTH = 100
DIGITS = 4300  # as Python's own limit, which older versions lack
GZIP_RATIO = 300


def too_long(place: str, most: int) -> CouldNotRun:
    return CouldNotRun(f"{place}: a record is longer than the limit of {most:,} characters.")


def too_deep(place: str) -> CouldNotRun:
    return CouldNotRun(f"{place}: a record is nested deeper than the limit of {DEPTH} levels.")


def check_shape(record: object, place: str) -> None:
    """A value counts each time that it is used: YAML's aliases can multiply it without end."""
    level, values = [record], 0
    for _ in range(DEPTH + 1):
        nests = [each for each in level if isinstance(each, dict | list)]
        if not nests:
            return
        if (values := values + sum(map(len, nests))) > RECORD_VALUES:
            raise CouldNotRun(f"{place}: a record has over the limit of {RECORD_VALUES:,} values.")
        level = [v for each in nests for v in (each.values() if isinstance(each, dict) else each)]
    raise too_deep(place)
