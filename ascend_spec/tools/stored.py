"""Reads back the JSON files that the tools have written."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ascend_spec.observe.runs import CouldNotRun

Stored = TypeVar("Stored", bound=BaseModel)


def read_object(path: Path, how_to_make: str) -> dict[str, Any]:
    """Empty if the file holds JSON of another type."""
    try:
        stored = json.loads(path.read_bytes())  # which takes a BOM, and UTF-16
    except OSError as error:
        raise CouldNotRun(f"cannot read {path}: {error.strerror}. {how_to_make}") from None
    except (ValueError, RecursionError) as error:
        raise CouldNotRun(f"{path} is not JSON: {error}. {how_to_make}") from None
    return stored if isinstance(stored, dict) else {}


def validated(kind: type[Stored], stored: dict[str, Any], path: Path, newest: int) -> Stored:
    if stored.get("version") not in range(1, newest + 1):
        raise CouldNotRun(f"{path} has version {stored.get('version')!r}: upgrade ascend-spec.")
    try:
        return kind.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise CouldNotRun(f"{path} is damaged{place}: {first['msg']}") from None
