"""The command line of `ascend-spec check`."""

from argparse import ArgumentParser

from ascend_spec.tools import options

SUMMARY = "find what is wrong with a draft, with no engine"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_json(parser)
    options.add_pair(parser)
    parser.add_argument(
        "--max-model-len", type=options.count, metavar="N", help="(the target's own)"
    )
