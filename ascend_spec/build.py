"""Builds a CMake project on first use, against the torch that is running, and caches the result.

A cache entry is a folder that holds the libraries and their checksums, and nothing of the build.
It is sound when the two agree. A sound entry is only ever read, and any other is built again.
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from filelock import FileLock

CACHE_VARIABLE = "ASCEND_SPEC_CACHE_DIR"
_CHECKSUMS = "SHA256SUMS"
_SOURCE_SUFFIXES = {".cpp", ".h", ".txt", ".cmake"}

Defines = Mapping[str, str | Path]


class BuildError(RuntimeError):
    pass


def build(name: str, project: Path, sources: Iterable[Path], defines: Defines) -> Path:
    """Returns a folder with the `*.so` files that the project writes to its `lib`.

    A change under `sources`, or to a define that is a string, gives a new entry. A define that is
    a Path only says where to find something, so moving that thing rebuilds nothing.
    """
    defines = {
        "CMAKE_BUILD_TYPE": "Release",
        "TORCH_DIR": str(Path(torch.__file__).parent.resolve()),
        "TORCH_CXX11_ABI": str(int(torch.compiled_with_cxx11_abi())),
        **defines,
    }
    entry = _cache_root() / f"{name}-{_fingerprint(project, sources, defines)}"
    if _is_sound(entry):
        return entry
    state = "damaged" if os.path.exists(entry / _CHECKSUMS) else "missing"
    try:
        entry.mkdir(parents=True, exist_ok=True)
        with FileLock(entry / "lock"):  # every worker process arrives here at once
            if not _is_sound(entry):
                print(f"ascend-spec: compiling {name}, since {entry} is {state}", file=sys.stderr)
                with tempfile.TemporaryDirectory(prefix="ascend_spec_") as scratch:
                    _publish(_compile(project, Path(scratch), defines), entry)
    except OSError as error:
        raise BuildError(
            f"ascend-spec's compiled code in {entry} is {state}, and cannot be written ({error}). "
            f"Set {CACHE_VARIABLE} to a writable folder, or run `ascend-spec build` as a user who "
            "may write to this one."
        ) from error
    return entry


def _cache_root() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = os.environ.get(CACHE_VARIABLE) or os.path.join(caches, "ascend-spec")
    return Path(os.path.expanduser(root)).absolute()


def _fingerprint(project: Path, sources: Iterable[Path], defines: Defines) -> str:
    settings = {key: value for key, value in defines.items() if isinstance(value, str)}
    identity = (torch.__version__, sys.version, platform.machine(), settings)
    digest = hashlib.sha256(repr(identity).encode())
    files = [path for folder in sources for path in sorted(folder.rglob("*"))]
    for path in [project / "CMakeLists.txt", *files]:
        if path.suffix in _SOURCE_SUFFIXES:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _checksums(folder: Path) -> bytes:
    """In the format of `sha256sum`."""
    return "".join(
        f"{hashlib.sha256(library.read_bytes()).hexdigest()}  {library.name}\n"
        for library in sorted(folder.glob("*.so"))
    ).encode()


def _is_sound(entry: Path) -> bool:
    try:
        return (entry / _CHECKSUMS).read_bytes() == _checksums(entry) != b""
    except OSError:
        return False


def _compile(project: Path, scratch: Path, defines: Defines) -> Path:
    flags = [f"-D{key}={value}" for key, value in defines.items()]
    # CANN links its libraries a second time from link.txt, which only this generator writes.
    _cmake("-G", "Unix Makefiles", "-S", str(project), "-B", str(scratch), *flags)
    _cmake("--build", str(scratch), "--parallel", str(os.cpu_count() or 1))
    return scratch / "lib"


def _cmake(*arguments: str) -> None:
    if shutil.which("cmake") is None:
        raise BuildError("ascend-spec compiles its native code with cmake, which is not on PATH.")
    # CANN's build installs objects into its own folder, and DESTDIR would send them elsewhere.
    env = {name: value for name, value in os.environ.items() if name != "DESTDIR"}
    command = ["cmake", *arguments]
    result = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BuildError(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")


def _publish(built: Path, entry: Path) -> None:
    """Old files are unlinked, never overwritten: a running process may have them mapped."""
    for old in [entry / _CHECKSUMS, *entry.glob("*.so")]:
        old.unlink(missing_ok=True)
    for library in built.glob("*.so"):
        shutil.copy(library, entry)
    (entry / _CHECKSUMS).write_bytes(_checksums(built))  # last, so a half-made entry is not sound
