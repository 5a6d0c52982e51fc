"""The flags, and the types of value, that several commands share."""

import argparse
import math

from ascend_spec.tools import prompts


def size(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive size")
    return value


def share(text: str) -> float:
    if not 0 < (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a share above 0 and up to 1, such as 0.2")
    return value


def count(text: str, least: int = 1) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
    return int(text)


def counts(text: str, least: int = 1) -> list[int]:
    return sorted({count(part, least) for part in text.split(",")})


def add_number(parser: argparse.ArgumentParser, flag: str, default: int, meaning: str) -> None:
    parser.add_argument(
        flag, type=count, default=default, metavar="N", help=f"{meaning} ({default})"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "npu", "emulated"], default="auto")


def add_pair(parser: argparse.ArgumentParser, needs_draft: bool = True) -> None:
    parser.add_argument("--model", required=True, help="the target: a folder or a hub name")
    parser.add_argument("--draft", required=needs_draft, help="the draft, likewise")


def add_engine(parser: argparse.ArgumentParser, needs_draft: bool = True) -> None:
    """For a command that starts an engine. The flags that it does not know become `flags`."""
    parser.epilog = "Any other flag goes to vLLM's engine."
    parser.set_defaults(flags=())
    add_json(parser)
    add_device(parser)
    add_pair(parser, needs_draft)
    parser.add_argument("--method", choices=["eagle3", "eagle", "mtp"], default="eagle3")
    prompts.add_arguments(parser)
