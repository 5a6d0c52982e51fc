"""The `ascend-spec` command. It exits with 0 if what it tests holds, 1 if not, 2 if it cannot run.

Each subcommand is a package. Its `__init__` has the flags and imports nothing slow, and its
`command.run` does the work.
"""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence
from importlib import metadata

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.check import wants_launch
from ascend_spec.tools.check.line import split_off
from ascend_spec.tools.emulate.command import settle_device

COMMANDS = ("check", "compare", "accept", "bench", "doctor", "build", "emulate", "requirements")
_WHAT_TO_INSTALL = (
    "With an NPU, install vllm-ascend 0.23.0 or 0.35.0rc1. With none, install what "
    "`ascend-spec requirements` prints, using `pip install --no-deps`. To gate a server alone, "
    "install our extra `gate`."
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ascend-spec", description="Speculative decoding on Ascend NPUs."
    )
    version = f"ascend-spec {metadata.version('ascend-spec')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="tool", required=True)
    for name in COMMANDS:
        command = importlib.import_module(f"{__package__}.{name}")
        summary = command.SUMMARY
        command.add_arguments(
            commands.add_parser(
                name, help=summary, description=summary, allow_abbrev=name == "emulate"
            )
        )
    return parser


def _run(args: argparse.Namespace, argv: Sequence[str]) -> int:
    if getattr(args, "url", None) or getattr(args, "earlier", None):
        if args.flags or args.device != "auto":
            raise CouldNotRun(
                "With --url, the server has chosen the device and the engine's flags."
            )
        args.device = "the server's"
    elif "url" in args and not args.model:
        raise CouldNotRun("Give --model, or --url for a running server.")
    elif "device" in args:
        args.device = settle_device(args.device, argv)
    elif args.tool == "check" and wants_launch(args):
        settle_device("auto", argv)  # the host cannot be imported without some torch_npu
    outcome = importlib.import_module(f"{__package__}.{args.tool}.command").run(args)
    as_json = getattr(args, "json", False)
    if "device" in args and not as_json:
        print(f"Device: {args.device}")
    print(outcome.as_json(args) if as_json else outcome.text)
    if outcome.stopped:
        raise CouldNotRun(outcome.stopped)
    return 0 if outcome.holds else 1


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    own, line = split_off(argv) if argv and argv[0] == "check" else (argv, None)
    args, flags = parser.parse_known_args(own)
    if flags and "flags" not in args:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    args.flags, args.line = tuple(flags), line
    return args


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        return _run(_parse(argv), argv)
    except CouldNotRun as error:
        print(f"ascend-spec {argv[0]}: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        missing = f"{error.name} is not installed. {_WHAT_TO_INSTALL}"
        print(f"ascend-spec {argv[0]}: {missing}", file=sys.stderr)
    except Exception:  # Python's own exit code would read as "does not hold"
        traceback.print_exc()
    return 2
