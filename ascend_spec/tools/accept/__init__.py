"""The command line of `ascend-spec accept`."""

from argparse import ArgumentParser
from pathlib import Path

from ascend_spec.tools import options

SUMMARY = "fail if acceptance has fallen below a baseline"
DEFAULTS: dict[str, object] = {"k": 3, "max_tokens": 128, "temperature": 0, "loss": 0.2}
CONCURRENCY = 32


def add_arguments(parser: ArgumentParser) -> None:
    options.add_engine(parser, needs_model=False)
    parser.add_argument("--baseline", type=Path, required=True, metavar="FILE")
    parser.add_argument("--update", action="store_true", help="write the baseline")
    parser.add_argument("--url", help="gate the server at this address, and start no engine")
    parser.add_argument(
        "--concurrency",
        type=options.count,
        metavar="N",
        help=f"requests that the server is sent at once ({CONCURRENCY})",
    )
    kept = parser.add_argument_group("what the baseline remembers, as it does the prompts' file")
    kept.add_argument(
        "-k", type=options.count, metavar="N", help="draft positions (3, or the server's)"
    )
    kept.add_argument("--max-tokens", type=options.count, metavar="N", help="of each answer (128)")
    kept.add_argument("--limit", type=options.count, metavar="N", help="prompts (all)")
    kept.add_argument("--temperature", type=options.temperature, metavar="T", help="(0: greedy)")
    kept.add_argument("--loss", type=options.share, help="the relative loss to catch (0.2)")
