"""The flags, and the types of value, that several commands share."""

import argparse

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools import prompts

_LARGEST_COUNT = 2**31 - 1
_LARGEST_GIB = 2**20
_WITHOUT_A_DRAFT = ("mtp", "ngram", "ngram_gpu", "suffix")  # methods


def size(text: str) -> float:
    if not 0 < (value := float(text)) <= _LARGEST_GIB:
        raise argparse.ArgumentTypeError(f"{text} is not a positive size of up to {_LARGEST_GIB}")
    return value


def share(text: str) -> float:
    if not 0 < (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a share above 0 and up to 1, such as 0.2")
    return value


def temperature(text: str) -> float:
    if not 0 <= (value := float(text)) <= 2:
        raise argparse.ArgumentTypeError(f"{text} is not a temperature from 0 to 2")
    return value


def count(text: str, least: int = 1) -> int:
    if not text.strip().isdecimal() or not least <= int(text) <= _LARGEST_COUNT:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number from {least} to {_LARGEST_COUNT}"
        )
    return int(text)


def counts(text: str, least: int = 1) -> list[int]:
    return sorted({count(part, least) for part in text.split(",")})


def flag(name: str) -> str:
    """As it is typed."""
    return "-k" if name == "k" else "--" + name.replace("_", "-")


def add_number(parser: argparse.ArgumentParser, flag: str, default: int, meaning: str) -> None:
    parser.add_argument(
        flag, type=count, default=default, metavar="N", help=f"{meaning} ({default})"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "npu", "emulated"], default="auto")


def add_pair(parser: argparse.ArgumentParser, needs_model: bool = True) -> None:
    parser.add_argument("--model", required=needs_model, help="the target: a folder or a hub name")
    parser.add_argument("--draft", help="the draft, likewise (the target's own MTP layer)")
    parser.add_argument(
        "--method", help="as in --speculative-config (eagle3, or mtp if there is no --draft)"
    )


def method(args: argparse.Namespace) -> str:
    if not args.draft and args.method not in (None, *_WITHOUT_A_DRAFT):
        raise CouldNotRun(f"--method {args.method} needs --draft.")
    return args.method or ("eagle3" if args.draft else "mtp")


def add_engine(parser: argparse.ArgumentParser, needs_model: bool = True) -> None:
    """For a command that starts an engine. The flags that it does not know become `flags`."""
    parser.epilog = "Any other flag goes to vLLM's engine."
    parser.set_defaults(flags=())
    add_json(parser)
    add_device(parser)
    add_pair(parser, needs_model)
    prompts.add_arguments(parser)
