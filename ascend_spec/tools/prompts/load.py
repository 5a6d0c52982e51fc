"""Reads `--prompts`: chooses the reader for a file, and takes as many prompts as are needed."""

import io
import re
import zlib
from argparse import Namespace
from pathlib import Path

from ascend_spec.observe.runs import CouldNotRun, Prompt
from ascend_spec.tools.prompts import limits
from ascend_spec.tools.prompts.builtin import builtin_prompts
from ascend_spec.tools.prompts.documents import Placed
from ascend_spec.tools.prompts.json_files import looks_like_json, read_json
from ascend_spec.tools.prompts.parquet_files import read_parquet
from ascend_spec.tools.prompts.records import Records, prompt_fields
from ascend_spec.tools.prompts.source import Text, note
from ascend_spec.tools.prompts.tables import find_header, looks_like_a_table, read_table
from ascend_spec.tools.prompts.yaml_files import read_yaml

_UNREAD_SUFFIXES = (".xml", ".html", ".htm", ".toml", ".ini")


def load_prompts(args: Namespace, limit: int | None, or_fewer: bool = False) -> list[Prompt]:
    """The first `limit` prompts that the flags name. The rest of the file is not read."""
    path, records = args.prompts, Records(args.prompts_field)
    if path is None and (args.prompts_field or args.prompts_encoding):
        raise CouldNotRun("--prompts-field and --prompts-encoding need --prompts.")
    found, empty, first_empty = [], 0, ""
    for place, record in _records(path, args.prompts_field, args.prompts_encoding):
        limits.check_shape(record, place)
        if prompt := records.prompt(record, place):
            found.append(prompt)
        else:
            empty, first_empty = empty + 1, first_empty or place
        if len(found) == limit:
            break
    if empty:
        note(f"empty records skipped: {empty}. The first is at {first_empty}.")
    if len(found) < (needed := 1 if or_fewer else limit or 1):
        raise CouldNotRun(
            f"{path or 'The built-in set'} has {len(found)} prompts, not {needed} or more."
        )
    return found


def _records(path: Path | None, field: str | None, encoding: str | None) -> Placed:
    if path is None:
        yield from ((f"built-in prompt {n}", text) for n, text in enumerate(builtin_prompts(), 1))
        return
    try:
        with path.open("rb") as file:
            if not _is_parquet(file, path):
                yield from _text_records(Text(file, path, encoding), field)
            elif encoding:
                raise CouldNotRun(f"{path} is Parquet, which takes no --prompts-encoding.")
            else:
                yield from read_parquet(file, path, field)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise CouldNotRun(f"cannot read {path}: {cause}") from None


def _is_parquet(file: io.BufferedReader, path: Path) -> bool:
    return path.suffix.lower() == ".parquet" or file.peek(5).startswith(b"PAR1\x15")


def _looks_like_yaml(text: Text, field: str | None) -> bool:
    names = "|".join(map(re.escape, prompt_fields(field)))
    return bool(re.match(rf"(---\n)?(prompts:\n *- |- ({names}):\s)", text.head))


def _text_records(text: Text, field: str | None) -> Placed:
    suffix = Path(text.path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".yaml", ".yml") or _looks_like_yaml(text, field):
        return read_yaml(text, field)
    if suffix in (".json", ".jsonl", ".ndjson") or looks_like_json(text):
        return read_json(text)
    if suffix in _UNREAD_SUFFIXES:
        raise CouldNotRun(
            f"{text.path}: {suffix} files are not read. Give the prompts as CSV or JSON, or "
            "rename the file to .txt if each line is a prompt."
        )
    header = find_header(text, field)
    if suffix in (".csv", ".tsv", ".tab") or (
        header and (field or looks_like_a_table(text, header))
    ):
        return read_table(text, field)
    return ((text.place(number), line) for number, line in text.filled_lines())
