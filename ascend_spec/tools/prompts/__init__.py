"""The prompts that the tools run: the built-in ones, or those of a user's file.

`source` opens a file, a reader for its format yields records, and `records` makes them prompts.
"""

from argparse import ArgumentParser
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--prompts",
        type=Path,
        metavar="FILE",
        help="text, CSV, TSV, JSON, JSON Lines or YAML, gzipped or not, or Parquet",
    )
    parser.add_argument(
        "--prompts-field", metavar="NAME", help="the column or field that holds the prompt"
    )
    parser.add_argument(
        "--prompts-encoding", metavar="NAME", help="such as gbk or big5 (found from the bytes)"
    )
