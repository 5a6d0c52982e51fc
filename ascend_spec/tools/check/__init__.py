"""The command line of `ascend-spec check`."""

from argparse import ArgumentParser, Namespace

from ascend_spec.tools import options

SUMMARY = "say whether a draft fits, or a `vllm serve` line would start, with no card"


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--json] [NAME=VALUE ...] vllm serve MODEL [FLAG ...]\n"
        '       %(prog)s [--json] "$(cat SCRIPT)"\n'
        "       %(prog)s [--json] --model MODEL [--draft DRAFT] [FLAG ...]"
    )
    parser.epilog = "Any other flag is taken as one of `vllm serve`."
    parser.set_defaults(flags=())
    options.add_json(parser)
    options.add_pair(parser, needs_model=False)
    parser.add_argument("-k", type=options.count, metavar="N", help="draft positions (3)")
    parser.add_argument(
        "--max-model-len", type=options.count, metavar="N", help="(the target's own)"
    )


def wants_launch(args: Namespace) -> bool:
    """And not only the rules on the two models."""
    return bool(args.line or args.flags or args.k)
