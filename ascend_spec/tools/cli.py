"""The `ascend-spec` command. It exits with 0 if what it tests holds, 1 if not, 2 if it cannot run.

Nothing slow is imported until a tool runs.
"""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from ascend_spec.emulator import launcher
from ascend_spec.runs import CouldNotRun
from ascend_spec.tools.arguments import ENGINE_TOOLS, build_parser


def _run_emulated(command: Sequence[str], memory_gib: float) -> None:
    env = launcher.environment(os.environ, memory_gib)
    # `vllm` and `python` are those beside this command, whether or not its venv is activated.
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        raise CouldNotRun(f"cannot run {command[0]!r}: {error.strerror}") from None


def _emulate(args: argparse.Namespace) -> None:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise CouldNotRun("no command given. Try: ascend-spec emulate -- vllm serve MODEL")
    if (real := launcher.real_torch_npu()) and not args.force:
        raise CouldNotRun(f"a real torch_npu is installed at {real}. Pass --force to hide it.")
    _run_emulated(command, args.memory_gib)


def _settle_device(asked: str, argv: Sequence[str]) -> str:
    """Starts this command again on the emulated NPU, if that is the one to use."""
    has_npu = launcher.real_torch_npu() is not None
    if asked == "npu" and not has_npu:
        raise CouldNotRun("--device npu, but no real torch_npu is in reach. Try --device emulated.")
    if has_npu and asked != "emulated":
        return "npu"
    if not launcher.is_active():
        _run_emulated([sys.executable, "-m", "ascend_spec", *argv], launcher.DEFAULT_MEMORY_GIB)
    return "emulated"


def _run_tool(args: argparse.Namespace, argv: Sequence[str]) -> int:
    if getattr(args, "url", None):
        if args.flags or args.device != "auto":
            raise CouldNotRun(
                "With --url, the server has chosen the device and the engine's flags."
            )
        args.device = "the server's"
    elif "device" in args:
        args.device = _settle_device(args.device, argv)
    outcome = importlib.import_module(f"ascend_spec.tools.{args.tool}").run(args)
    if "device" in args and not args.json:
        print(f"Device: {args.device}")
    print(outcome.as_json(args) if args.json else outcome.text)
    return 0 if outcome.holds else 1


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = build_parser(launcher.DEFAULT_MEMORY_GIB)
    args, flags = parser.parse_known_args(argv)
    if flags and args.tool not in ENGINE_TOOLS:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    args.flags = tuple(flags)
    try:
        if args.tool == "emulate":
            _emulate(args)
        if args.tool == "requirements":
            print(launcher.REQUIREMENTS.read_text(), end="")
            return 0
        return _run_tool(args, argv)
    except CouldNotRun as error:
        print(f"ascend-spec {args.tool}: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        hint = "docs/usage.md says what to install"
        print(f"ascend-spec {args.tool}: {error.name} is not installed: {hint}.", file=sys.stderr)
    except Exception:  # Python's own exit code would read as "does not hold"
        traceback.print_exc()
    return 2
