"""The files that the tools write. Each replaces only a file of its own kind, or an empty one."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ascend_spec.observe.runs import CouldNotRun

_LARGEST = 2**28  # bytes. A larger file is none of ours, and is not read


@dataclass(frozen=True)
class OutputFile:
    path: Path
    kind: str  # as a message names it
    is_of_kind: Callable[[bytes], bool]

    def check(self) -> None:
        """Before a long run, and not only after it."""
        path, folder = self.path, self.path.resolve().parent
        if path.exists() and not path.is_file():
            found = "a folder" if path.is_dir() else "a device or a pipe"
            raise CouldNotRun(f"{path} is {found}: name a file.")
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise CouldNotRun(f"cannot write {path}: its folder is missing or read-only.")
        if not path.exists():
            return
        if not os.access(path, os.R_OK | os.W_OK):
            raise CouldNotRun(f"cannot write {path}: it is protected.")
        size = path.stat().st_size
        if size > _LARGEST or (size and not self.is_of_kind(path.read_bytes())):
            raise CouldNotRun(
                f"{path} is not {self.kind}, and was left as it is. Name another file, or delete "
                "that one."
            )

    def write(self, text: str) -> None:
        """A file that is there already stays as it is, unless the new one is complete."""
        self.check()
        path = self.path.resolve()
        try:
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                new = Path(scratch, "new")
                new.write_text(text, encoding="utf-8")
                with suppress(FileNotFoundError):
                    shutil.copymode(path, new)
                new.replace(path)
        except OSError as error:
            raise CouldNotRun(f"cannot write {path}: {error.strerror}") from None


def json_file(path: Path, kind: str, format_name: str) -> OutputFile:
    def has_the_format(stored: bytes) -> bool:
        with suppress(ValueError, RecursionError, AttributeError):
            return json.loads(stored).get("format") == format_name
        return False

    return OutputFile(path, kind, has_the_format)
