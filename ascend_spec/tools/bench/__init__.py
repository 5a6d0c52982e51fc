"""The command line of `ascend-spec bench`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from ascend_spec.tools import options

SUMMARY = "time plain decoding, the stock drafter and ours, side by side"
BATCHES = [1, 16]
OF_ENGINES = {"k": [1, 3, 5], "pcp": [1]}  # defaults of flags that a server has no use for


def add_arguments(parser: ArgumentParser) -> None:
    options.add_engine(parser, needs_model=False)
    many: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--url", help="time this server, and start no engine. Repeatable", **many)
    parser.add_argument(
        "--earlier",
        type=Path,
        metavar="FILE.json",
        help="compare with the servers of an earlier --url --json. Repeatable",
        **many,
    )
    lists: dict[str, Any] = {"type": options.counts, "metavar": "N,N"}
    parser.add_argument("-k", help="draft positions (1,3,5)", **lists)
    parser.add_argument("--batches", default=BATCHES, help="batch sizes (1,16)", **lists)
    parser.add_argument("--pcp", help="prefill context parallel sizes (1)", **lists)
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
        "--by-category",
        action="store_true",
        help="answer --repeats prompts of each category alone, up to the end token or --tokens",
    )
    parser.add_argument(
        "--temperature", type=options.temperature, default=0, help="above 0, requests sample (0)"
    )
    parser.add_argument("--top-p", type=options.share, default=1, help="of those requests (1)")
    parser.add_argument(
        "--one-at-a-time",
        action="store_true",
        help="load one engine at a time, if three do not fit in memory together",
    )
