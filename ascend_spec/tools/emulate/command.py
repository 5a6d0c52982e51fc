"""`ascend-spec emulate`: replaces this process with a command that sees the emulated NPU."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ascend_spec.emulator import launcher, vendor
from ascend_spec.observe.runs import CouldNotRun


def _run_emulated(command: Sequence[str], memory_gib: float, like_hardware: bool) -> NoReturn:
    try:
        launcher.chip()
        env = launcher.environment(os.environ, memory_gib, like_hardware)
    except (vendor.NotInstalled, ValueError) as error:
        raise CouldNotRun(str(error)) from None
    # `vllm` and `python` are those beside this command, whether or not its venv is activated.
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        raise CouldNotRun(f"cannot run {command[0]!r}: {error.strerror}") from None


def run(args: Namespace) -> NoReturn:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise CouldNotRun("no command given. Try: ascend-spec emulate -- vllm serve MODEL")
    if (real := launcher.real_torch_npu()) and not args.force:
        raise CouldNotRun(f"a real torch_npu is installed at {real}. Pass --force to hide it.")
    if args.chip:
        os.environ[launcher.CHIP_VARIABLE] = args.chip
    _run_emulated(command, args.memory_gib, args.like_hardware)


def settle_device(asked: str, argv: Sequence[str]) -> str:
    """Starts this command again on the emulated NPU, if that is the one to use."""
    has_npu = launcher.real_torch_npu() is not None
    if asked == "npu" and not has_npu:
        raise CouldNotRun("--device npu, but no real torch_npu is in reach. Try --device emulated.")
    if has_npu and asked != "emulated":
        return "npu"
    if not launcher.is_active():
        again = [sys.executable, "-m", "ascend_spec", *argv]
        _run_emulated(again, launcher.DEFAULT_MEMORY_GIB, launcher.is_like_hardware())
    return "emulated"
