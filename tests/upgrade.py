"""For a new release of the host: `make host-diff` and `make host-lock`. See CONTRIBUTING.md.

It runs beside the release that the fixes were written for, and only reads the new one's files.
"""

import argparse
import ast
import difflib
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.version import Version

from ascend_spec.hosts.common import adapter, fixing, pins
from ascend_spec.hosts.common.sources import INSTALLED, Sources
from tests.conftest import TESTS, is_for_this_host

DRAFTER = "the drafter"
PACKAGES = ("vllm", "vllm_ascend")


def parts_by_function() -> dict[str, list[str]]:
    relied_on = {name: fix.RELIES_ON for name, fix in fixing.by_name().items()}
    relied_on[DRAFTER] = adapter.load("install").RELIES_ON
    functions = sorted({function for own in relied_on.values() for function in own})
    return {each: [part for part in relied_on if each in relied_on[part]] for each in functions}


def lock_of(sources: Sources) -> pins.Lock:
    return {function: sources.fingerprint(function) for function in parts_by_function()}


def tests_of(part: str) -> list[str]:
    """The files of this host's tests that name a fix. The contract settles the drafter."""
    files = [path for path in sorted(TESTS.rglob("test_*.py")) if is_for_this_host(path)]
    if part == DRAFTER:
        found = [path for path in files if path.name == "test_contract.py"]
    else:
        named = re.compile(rf"(?<![a-z]){part}(?![a-z])")
        found = [p for p in files if p.name != "test_pins.py" and named.search(p.read_text())]
    return [path.relative_to(TESTS.parent).as_posix() for path in found]


def differences(new: Sources) -> Iterator[str]:
    for function, parts in parts_by_function().items():
        if INSTALLED.fingerprint(function) == new.fingerprint(function):
            continue
        lines = [f"{function} has {'changed' if new.functions(function) else 'gone'}."]
        lines += [f"  {part}: {' '.join(tests_of(part))}" for part in parts]
        if new.functions(function):
            before, after = (_code(sources, function) for sources in (INSTALLED, new))
            lines += difflib.unified_diff(before, after, "installed", "new", lineterm="")
        yield "\n".join(lines)


def _code(sources: Sources, function: str) -> list[str]:
    return [line for node in sources.functions(function) for line in ast.unparse(node).split("\n")]


def write_lock(new: Sources, release: str) -> Path:
    lock = lock_of(new)
    shared = {path.stem for path in fixing.FILES if path.parts[-4] == "common"}
    of_another_host = {
        function
        for function, parts in parts_by_function().items()
        if shared.issuperset(parts) and not INSTALLED.has(function)
    }
    if gone := [name for name, own in lock.items() if not own and name not in of_another_host]:
        sys.exit(f"No lock was written, since the host lacks {', '.join(gone)}.")
    path = pins.LOCKS / f"{Version(release).public}.json"
    path.write_text(json.dumps(lock, indent=1) + "\n")
    return path


def unpacked(source: Path, scratch: Path) -> Path:
    """The folder in which a wheel, a source archive or a clone has its package."""
    folder = source
    if source.is_file():
        folder = Path(tempfile.mkdtemp(dir=scratch))
        how = {"format": "zip"} if source.suffix in (".whl", ".zip") else {"filter": "data"}
        shutil.unpack_archive(source, folder, **how)
    for each in (folder, *sorted(folder.glob("*"))):
        if any((each / package / "__init__.py").is_file() for package in PACKAGES):
            return each
    sys.exit(f"{source} holds neither {' nor '.join(PACKAGES)}.")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("diff", "lock"))
    parser.add_argument("new", nargs="*", type=Path, help="wheels, source archives or folders")
    parser.add_argument("--release", help="the version of the new vllm-ascend, for its lock")
    args = parser.parse_args(argv)
    if args.action == "diff" and not args.new:
        parser.error("name the new release's files, with NEW=")
    if args.action == "lock" and bool(args.new) != bool(args.release):
        parser.error("give both NEW= and RELEASE=, or neither for the installed host")
    with tempfile.TemporaryDirectory() as scratch:
        new = Sources([unpacked(source, Path(scratch)) for source in args.new])
        if args.action == "lock":
            print("Wrote", write_lock(new, args.release or metadata.version("vllm-ascend")))
            return
        found = list(differences(new))
    summary = f"{len(found)} of {len(parts_by_function())} pinned functions differ."
    print(*found, summary, sep="\n\n")


if __name__ == "__main__":
    main()
