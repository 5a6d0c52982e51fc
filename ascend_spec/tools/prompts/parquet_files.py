"""Reads Parquet, a few rows at a time."""

import io
import itertools
from pathlib import Path

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.prompts import limits
from ascend_spec.tools.prompts.documents import Placed
from ascend_spec.tools.prompts.records import OTHER_FIELDS, folded, prompt_fields

_BATCH_ROWS = 16


def _without_nulls(value: object) -> object:
    """Parquet gives each object the keys of all the others in its column."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _text_size(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_text_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 0


def read_parquet(file: io.BufferedReader, path: Path, field: str | None) -> Placed:
    try:
        from pyarrow import ArrowException, parquet  # type: ignore[import-untyped]
    except ModuleNotFoundError:
        raise CouldNotRun(
            f"{path} is Parquet, which needs pyarrow: pip install 'ascend-spec[parquet]'"
        ) from None
    try:
        table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        wanted, names = {*prompt_fields(field), "body"}, table.schema_arrow.names
        if any(folded(name) in wanted for name in names):  # else a message lists them all
            names = [name for name in names if folded(name) in {*wanted, *OTHER_FIELDS}]
        batches = table.iter_batches(_BATCH_ROWS, columns=names, use_threads=False)
        rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
        for number, row in enumerate(rows, 1):
            place = f"{path}, row {number}"
            if _text_size(row) > limits.RECORD_CHARACTERS:
                raise limits.too_long(place, limits.RECORD_CHARACTERS)
            yield place, {name: _without_nulls(value) for name, value in row.items()}
    except (ArrowException, OSError) as error:
        raise CouldNotRun(f"cannot read {path} as Parquet: {error}") from None
