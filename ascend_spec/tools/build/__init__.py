"""The command line of `ascend-spec build`."""

from argparse import ArgumentParser

SUMMARY = "compile the kernels ahead of the first launch, with no device"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--soc-version",
        metavar="CHIP",
        help="910b for an Atlas A2, 910c for an A3, or a chip's full name (SOC_VERSION)",
    )
