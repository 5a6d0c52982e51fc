"""The `ascend-spec` command. It exits with 2 when it could not run."""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ascend_spec.emulator import launcher


def _positive(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive size")
    return value


def _emulate(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        parser.error("no command given. Try: ascend-spec emulate -- vllm serve MODEL")
    if (real := launcher.real_torch_npu()) and not args.force:
        parser.error(f"a real torch_npu is installed at {real}. Pass --force to hide it.")
    env = launcher.environment(os.environ, args.memory_gib)
    # `vllm` and `python` are those beside this command, whether or not its venv is activated.
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        parser.error(f"cannot run {command[0]!r}: {error.strerror}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="ascend-spec", description="EAGLE3 on Ascend NPUs.")
    tools = parser.add_subparsers(dest="tool", required=True)
    emulate = tools.add_parser("emulate", help="run a command on the emulated NPU")
    emulate.add_argument(
        "--memory-gib",
        type=_positive,
        default=launcher.DEFAULT_MEMORY_GIB,
        metavar="GIB",
        help="memory of each emulated card (default: %(default)s)",
    )
    emulate.add_argument("--force", action="store_true", help="hide an installed torch_npu")
    emulate.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")
    tools.add_parser("requirements", help="print the packages to install on a machine with no NPU")

    args = parser.parse_args(argv)
    if args.tool == "emulate":
        _emulate(emulate, args)
    else:
        print(launcher.REQUIREMENTS.read_text(), end="")
