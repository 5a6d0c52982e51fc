"""A file as a stream of text. It is read once from the front, so it may be a pipe."""

import codecs
import gzip
import io
import sys
from collections.abc import Iterator
from pathlib import Path

import webencodings
from chardetng_py import EncodingDetector

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.prompts import limits

HEAD_BYTES = 2**20  # what the encoding and the format are told from
_OTHER_KINDS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "a rich text document",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"version https://git-lfs": "a Git LFS pointer, not the data that it stands for",
}


def note(message: str) -> None:
    print(f"Prompts: {message}", file=sys.stderr)


class _Bytes(io.RawIOBase):
    """Gives back the `head` that was taken from a file, and then the rest. Counts them."""

    def __init__(self, file: io.BufferedIOBase, head: bytes = b"") -> None:
        self._file, self._unread = file, io.BytesIO(head)
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        size = self._unread.readinto(buffer) or self._file.readinto(buffer)
        self.count += size
        return size


class _Packed(_Bytes):
    """gzip reads ahead. Small reads keep the count close to what it has unpacked."""

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return super().readinto(memoryview(buffer)[:1024])


class _Unpacked(_Bytes):
    def __init__(self, file: io.BufferedIOBase, path: Path) -> None:
        self._packed, self._path = _Packed(file), path
        super().__init__(gzip.GzipFile(fileobj=self._packed))

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        size = super().readinto(buffer)
        if self.count >= max(HEAD_BYTES, limits.GZIP_RATIO * self._packed.count):
            raise CouldNotRun(
                f"{self._path} unpacks to over the limit of {limits.GZIP_RATIO} times its size. "
                "If that is as it should be, unpack it first."
            )
        return size


def _encoding(head: bytes, path: Path) -> str:
    """As a browser finds it: by a byte-order mark, and else by chardetng's guess."""
    detector = EncodingDetector()
    detector.feed(head, last=len(head) < HEAD_BYTES)
    guess = detector.guess(tld=None, allow_utf8=True)
    guessed = webencodings.Encoding(guess, codecs.lookup(guess))
    name = webencodings.decode(head, guessed)[1].codec_info.name
    if not name.startswith("utf"):
        note(f"{path} is read as {name}. If that is wrong, give --prompts-encoding.")
    return name


class Text:
    """Every kind of line ending arrives as a line feed."""

    def __init__(self, file: io.BufferedReader, path: Path, encoding: str | None) -> None:
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = io.BufferedReader(_Unpacked(file, path))
        head = file.read(HEAD_BYTES)
        for mark, kind in _OTHER_KINDS.items():
            if head.startswith(mark):
                raise CouldNotRun(f"{path} is {kind}. Give the prompts as CSV, JSON or text.")
        self.path, self.head_is_all = path, len(head) < HEAD_BYTES
        self._encoding = encoding or _encoding(head, path)
        try:
            self._stream = io.TextIOWrapper(io.BufferedReader(_Bytes(file, head)), self._encoding)
        except LookupError:
            raise CouldNotRun(f"--prompts-encoding {encoding} is not a known encoding.") from None
        self._line, self._started = 1, False
        start = codecs.decode(head, self._encoding, "replace").removeprefix("\ufeff")
        self.head = io.StringIO(start, newline=None).read()

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def _readline(self, size: int) -> str:
        try:
            text = self._stream.readline(size)
        except UnicodeError as error:
            read = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            place = self.place(self._line + read.count(b"\n"))
            raise CouldNotRun(
                f"{place}: not valid {self._encoding}. Save the file as UTF-8, or name its "
                "encoding with --prompts-encoding."
            ) from None
        if "\0" in text:
            raise CouldNotRun(
                f"{self.place(self._line)}: not text: it has a zero byte. For UTF-32, or UTF-16 "
                "with no byte-order mark, give --prompts-encoding."
            )
        self._line += text.endswith("\n")
        if not self._started:
            text, self._started = text.removeprefix("\ufeff"), True
        return text

    def read(self, size: int) -> str:
        pieces = []
        while size > 0 and (piece := self._readline(size)):
            pieces.append(piece)
            size -= len(piece)
        return "".join(pieces)

    def __iter__(self) -> Iterator[str]:
        while line := self._readline(limits.RECORD_CHARACTERS + 1):
            if len(line) > limits.RECORD_CHARACTERS and not line.endswith("\n"):
                raise limits.too_long(self.place(self._line), limits.RECORD_CHARACTERS)
            yield line

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        return ((n, line.strip()) for n, line in enumerate(self, 1) if not line.isspace())
