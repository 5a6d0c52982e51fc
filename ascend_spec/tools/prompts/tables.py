"""Reads CSV and TSV, as spreadsheets save them."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.prompts import limits
from ascend_spec.tools.prompts.documents import Placed
from ascend_spec.tools.prompts.records import folded, prompt_fields
from ascend_spec.tools.prompts.source import Text, note

_SEPARATORS = ",;\t|"
_ONE_COLUMN = "\x1f"  # a separator that text does not hold, so that commas stay in the cell
_TOP_ROWS = 100


@dataclass(frozen=True)
class Header:
    separator: str
    row: int  # among those that are not empty
    names: list[str]
    is_even: bool  # whether it has several cells, and most rows below have as many


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _reader(lines: Iterable[str], separator: str, **options: bool) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)  # `_rows` limits the whole row
    return csv.reader(lines, delimiter=separator, **options)  # type: ignore[arg-type]


def _top_rows(text: Text, separator: str, padded: bool = True) -> list[list[str]]:
    rows = _reader(io.StringIO(text.head.replace("\0", "")), separator, skipinitialspace=padded)
    return [*filter(_filled, itertools.islice(rows, _TOP_ROWS))]


def _headers(text: Text, field: str | None) -> Iterator[Header]:
    for separator in _SEPARATORS:
        rows = _top_rows(text, separator)
        for at, row in enumerate(rows):
            # A row below one that is as full is data that happens to hold a column's name.
            fullest_above = max(map(_filled, rows[:at]), default=0)
            is_title_above = fullest_above < _filled(row) or (fullest_above == 1 and at < 3)
            if {*map(folded, row)} & {*prompt_fields(field)} and (field or is_title_above):
                widths = [len(each) for each in rows[at + 1 :]]
                is_even = len(row) > 1 and 2 * widths.count(len(row)) >= max(len(widths), 1)
                names = [*map(folded, row)]
                yield Header(separator if len(row) > 1 else _ONE_COLUMN, at, names, is_even)


def find_header(text: Text, field: str | None) -> Header | None:
    """The first row that names a prompt's column. A lone cell may be a title, so it comes last."""
    return min(
        _headers(text, field),
        key=lambda one: (_filled(one.names) < 2, one.row, -len(one.names)),
        default=None,
    )


def _rows(text: Text, separator: str, padded: bool = False) -> Iterator[tuple[str, list[str]]]:
    first_line, lines_read, size, cells = 1, 0, 0, 0

    def lines() -> Iterator[str]:
        nonlocal lines_read, size, cells
        for line in text:
            lines_read, size = lines_read + 1, size + len(line)
            if size > limits.RECORD_CHARACTERS:
                raise limits.too_long(text.place(first_line), limits.RECORD_CHARACTERS)
            if (cells := cells + line.count(separator)) > limits.RECORD_VALUES:
                raise limits.too_many(text.place(first_line))
            yield line

    try:
        for row in _reader(lines(), separator, strict=True, skipinitialspace=padded):
            if len(row) > 1 or _filled(row):
                yield text.place(first_line), row
            first_line, size, cells = lines_read + 1, 0, 0
    except csv.Error:
        raise CouldNotRun(
            f"{text.place(first_line)}: a quoted cell does not end at its closing quote. Put the "
            'whole cell in quotes, and write each quote inside it as "".'
        ) from None


def _without_header(text: Text, field: str | None) -> Placed:
    """Only one column of sentences is certain to be prompts and nothing else."""
    tops = [_top_rows(text, separator) for separator in _SEPARATORS]
    if not tops[0]:
        return iter(())
    first = max((rows[0] for rows in tops if rows), key=len)
    is_name = first[0].isascii() and first[0].strip().replace(" ", "_", 1).isidentifier()
    is_split = any(2 * sum(len(row) > 1 for row in rows) > len(rows) for rows in tops)
    if field or is_split or is_name or len(first[0]) < 5:
        line = text.head[: -len(text.head.lstrip())].count("\n") + 1
        raise CouldNotRun(
            f"{text.place(line)}: it has {first!r:.200}, and no row near it has any of the "
            f"headings {list(prompt_fields(field))}. Name the column with --prompts-field, add a "
            "header, or rename the file to .txt if each line is a prompt."
        )
    note(f"{text.path} has no header, so each row is a prompt, from {first[0]!r:.40} on.")
    return ((place, row[0]) for place, row in _rows(text, _ONE_COLUMN))


def _is_padded(text: Text, header: Header) -> bool:
    """Whether a space was typed after each separator, as the header shows."""
    rows = _top_rows(text, header.separator, padded=False)[header.row :][:1]
    return any(cell.startswith(" ") for row in rows for cell in row[1:])


def looks_like_a_table(text: Text, header: Header) -> bool:
    """Of a file that is not named as one. Sentences, too, have a space after each comma."""
    if not header.is_even or not _is_padded(text, header):
        return header.is_even
    is_table = not any(" " in name for name in header.names)
    lines = [n for n, line in enumerate(text.head.split("\n"), 1) if line.strip()]
    taken = (
        "a table's header. If it is a prompt, put another prompt first"
        if is_table
        else "a prompt. If it is a table's header, give --prompts-field"
    )
    note(f"{text.place(lines[header.row])} is read as {taken}.")
    return is_table


def read_table(text: Text, field: str | None) -> Placed:
    if (header := find_header(text, field)) is None:
        yield from _without_header(text, field)
        return
    rows, names = _rows(text, header.separator, _is_padded(text, header)), header.names
    for place, row in rows:
        if [*map(folded, row)] == names:
            if twice := [name for name in prompt_fields(field) if names.count(name) > 1]:
                raise CouldNotRun(f"{place}: two columns are named {twice[0]!r}. Rename one.")
            break
    for place, row in rows:
        if _filled(row[len(names) :]):
            raise CouldNotRun(
                f"{place}: it has {len(row)} cells, but the header has {len(names)}. A cell that "
                f"holds {header.separator!r} must be in quotes."
            )
        if [*map(folded, row)] != names:  # files that were joined repeat the header
            yield place, dict(itertools.zip_longest(names, row[: len(names)], fillvalue=""))
