"""The command line of `ascend-spec requirements`."""

from argparse import ArgumentParser

SUMMARY = "print the packages to install on a machine with no NPU"


def add_arguments(parser: ArgumentParser) -> None:
    """It has none."""
