"""The command line of `ascend-spec compare`."""

from argparse import ArgumentParser
from pathlib import Path

from ascend_spec.tools import options

SUMMARY = "find where graph mode first differs from another run"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_engine(parser)
    parser.add_argument(
        "--against", choices=["eager", "reference", "stock", "plain"], default="eager"
    )
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="write a page with plots")
    options.add_number(parser, "-k", 3, "draft positions")
    options.add_number(parser, "--max-tokens", 64, "of each answer")
    parser.add_argument(
        "--limit", type=options.count, metavar="N", help="prompts (8, or all in FILE)"
    )
