"""The command line of `ascend-spec requirements`."""

from argparse import ArgumentParser

from ascend_spec.emulator.launcher import HOSTS

SUMMARY = "print the packages to install on a machine with no NPU"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--host", choices=HOSTS, default=HOSTS[0], help="the release of vllm-ascend (%(default)s)"
    )
