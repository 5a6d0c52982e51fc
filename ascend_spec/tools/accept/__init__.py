"""The command line of `ascend-spec accept`."""

from argparse import ArgumentParser
from pathlib import Path

from ascend_spec.tools import options

SUMMARY = "fail if acceptance has fallen below a baseline"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_engine(parser)
    parser.add_argument("--baseline", type=Path, required=True, metavar="FILE")
    parser.add_argument("--update", action="store_true", help="write the baseline")
    parser.add_argument("--url", help="gate the server at this address, and start no engine")
    parser.add_argument(
        "-k", type=options.count, metavar="N", help="draft positions (3, or the server's)"
    )
    options.add_number(parser, "--max-tokens", 128, "of each answer")
    parser.add_argument("--limit", type=options.count, metavar="N", help="prompts (all)")
    parser.add_argument(
        "--loss", type=options.share, default=0.2, help="the relative loss that it must catch (0.2)"
    )
