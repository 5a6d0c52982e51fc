"""The command line of `ascend-spec bench`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from ascend_spec.tools import options

SUMMARY = "time plain decoding, the stock drafter and ours, side by side"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_engine(parser)
    lists: dict[str, Any] = {"type": options.counts, "metavar": "N,N"}
    parser.add_argument("-k", default=[1, 3, 5], help="draft positions (1,3,5)", **lists)
    parser.add_argument("--batches", default=[1, 16], help="batch sizes (1,16)", **lists)
    parser.add_argument("--pcp", default=[1], help="prefill context parallel sizes (1)", **lists)
    parser.add_argument(
        "--contexts",
        type=lambda text: options.counts(text, least=0),
        default=[0],
        metavar="N,N",
        help="prompt lengths in tokens; 0 leaves the prompts as they are (0)",
    )
    options.add_number(parser, "--tokens", 48, "timed for each request")
    options.add_number(parser, "--repeats", 5, "of each case")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.svg", default=Path("ascend-spec-bench.svg")
    )
    parser.add_argument(
        "--one-at-a-time",
        action="store_true",
        help="restart the engines for each repeat, if the three do not fit in memory together",
    )
