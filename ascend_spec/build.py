"""Builds a CMake project on first use, against the torch that is running, and caches the result."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from filelock import FileLock

_SOURCE_SUFFIXES = {".cpp", ".h", ".txt", ".cmake"}


class BuildError(RuntimeError):
    pass


def build(name: str, project: Path, sources: Iterable[Path], defines: Mapping[str, str]) -> Path:
    """Returns the folder of the built libraries. A change under `sources` rebuilds them."""
    defines = {
        "CMAKE_BUILD_TYPE": "Release",
        "TORCH_DIR": str(Path(torch.__file__).parent),
        "TORCH_CXX11_ABI": str(int(torch.compiled_with_cxx11_abi())),
        **defines,
    }
    folder = _cache_root() / f"{name}-{_fingerprint(project, sources, defines)}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # every worker process arrives here at once
        if not (folder / "complete").exists():
            print(f"ascend-spec: compiling {name} into {folder} (once)", file=sys.stderr)
            shutil.rmtree(folder / "build", ignore_errors=True)
            flags = [f"-D{key}={value}" for key, value in defines.items()]
            _cmake("-S", str(project), "-B", str(folder / "build"), *flags)
            _cmake("--build", str(folder / "build"), "--parallel", str(os.cpu_count() or 1))
            (folder / "complete").touch()
    return folder / "build" / "lib"


def _cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ascend-spec"


def _fingerprint(project: Path, sources: Iterable[Path], defines: Mapping[str, str]) -> str:
    digest = hashlib.sha256(repr((torch.__version__, sys.version, dict(defines))).encode())
    files = [path for folder in sources for path in sorted(folder.rglob("*"))]
    for path in [project / "CMakeLists.txt", *files]:
        if path.suffix in _SOURCE_SUFFIXES:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cmake(*arguments: str) -> None:
    if shutil.which("cmake") is None:
        raise BuildError("ascend-spec compiles its native code with cmake, which is not on PATH.")
    result = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
    if result.returncode:
        raise BuildError(f"cmake {' '.join(arguments)} failed:\n{result.stdout}{result.stderr}")
