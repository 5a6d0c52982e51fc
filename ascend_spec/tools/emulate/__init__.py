"""The command line of `ascend-spec emulate`."""

from argparse import REMAINDER, ArgumentParser

from ascend_spec.emulator.launcher import CHIPS, DEFAULT_MEMORY_GIB
from ascend_spec.tools import options

SUMMARY = "run a command on the emulated NPU"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--memory-gib",
        type=options.size,
        default=DEFAULT_MEMORY_GIB,
        metavar="GIB",
        help="memory of each emulated card (%(default)s)",
    )
    parser.add_argument(
        "--like-hardware",
        action="store_true",
        help="run the host's Triton kernels, custom ops and graph compiler, as a card does",
    )
    parser.add_argument(
        "--chip", type=str.upper, choices=CHIPS, help=f"the kind of Atlas card ({CHIPS[0]})"
    )
    parser.add_argument("--force", action="store_true", help="hide an installed torch_npu")
    parser.add_argument("command", nargs=REMAINDER, metavar="-- COMMAND...")
