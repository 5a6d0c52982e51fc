"""The command line of `ascend-spec doctor`."""

from argparse import ArgumentParser
from pathlib import Path

from ascend_spec.tools import options

SUMMARY = "describe this machine, and test what we assume of an NPU"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_json(parser)
    options.add_device(parser)
    parser.add_argument("--self-test", action="store_true", help="on the emulated NPU too")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="the file for a bug report (ascend-spec-doctor.json, after a self-test)",
    )
