"""The packages that --like-hardware borrows: Triton, and npugraph_ex from the real torch_npu.

They lie in a folder of their own inside site-packages. So nothing else can import them, and the
real torch_npu is not taken for the sign of a card.
"""

import shlex
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("like-hardware.txt")
FOLDER_NAME = "ascend-spec-like-hardware"

_PLACES = {"triton": ".", "ml_dtypes": ".", "npugraph_ex": "torch_npu/dynamo"}


class NotInstalled(RuntimeError):
    pass


def _holds_every_pin(folder: Path) -> bool:
    pins = [line for line in REQUIREMENTS.read_text().splitlines() if not line.startswith("#")]
    return all((folder / f"{pin.replace('==', '-')}.dist-info").is_dir() for pin in pins)


def folder() -> Path:
    for entry in sys.path:
        if _holds_every_pin(candidate := Path(entry, FOLDER_NAME)):
            return candidate
    target = Path(sysconfig.get_path("purelib"), FOLDER_NAME)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade"]
    command = shlex.join([*pip, "--target", str(target), "-r", str(REQUIREMENTS)])
    raise NotInstalled(
        "--like-hardware needs Triton and torch_npu's graph compiler, and vllm-ascend 0.35 always "
        f"needs Triton. To install them, run:\n  {command}"
    )


class Finder:
    """On `sys.meta_path`, it makes those packages importable, and nothing else of the folder."""

    def __init__(self) -> None:
        self._folder = folder()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in _PLACES:
            return None
        return PathFinder.find_spec(name, [str(self._folder / _PLACES[name])])
