"""What the tools print and write."""

import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from ascend_spec.observe.runs import CouldNotRun

REPORT_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    holds: bool
    text: str
    data: Mapping[str, object]  # for --json
    stopped: str | None = None  # why it could not run to its end

    def as_json(self, args: Namespace) -> str:
        header = {"format": f"ascend-spec-{args.tool}", "version": REPORT_VERSION}
        device = {"device": args.device} if "device" in args else {}
        return json.dumps(header | device | {"holds": self.holds} | dict(self.data), indent=2)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate(rows, headers, disable_numparse=True)


def status(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def check_writable(path: Path) -> None:
    """Before a long run, and not after it."""
    if path.is_dir():
        raise CouldNotRun(f"{path} is a folder: name a file.")
    if (
        not os.access(path.resolve().parent, os.W_OK | os.X_OK)
        or not path.resolve().parent.is_dir()
    ):
        raise CouldNotRun(f"cannot write {path}: its folder is missing or read-only.")


def write_whole(path: Path, text: str) -> None:
    """A file that is there already stays as it is, unless the new one is complete."""
    path = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, "new").write_text(text, encoding="utf-8")
            Path(scratch, "new").replace(path)
    except OSError as error:
        raise CouldNotRun(f"cannot write {path}: {error.strerror}") from None
