"""The prompts that the tools run: the built-in ones, or those of a user's file."""

from argparse import ArgumentParser
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--prompts", type=Path, metavar="FILE", help="text, JSON Lines or JSON")
