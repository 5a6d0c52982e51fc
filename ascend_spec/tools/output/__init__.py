"""What the tools print. files.py has what they write."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tabulate import tabulate

REPORT_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    holds: bool
    text: str
    data: Mapping[str, object]  # for --json
    stopped: str | None = None  # why it could not run to its end

    def as_json(self, args: Namespace) -> str:
        header = {"format": f"ascend-spec-{args.tool}", "version": REPORT_VERSION}
        device = {"device": args.device} if "device" in args else {}
        return json.dumps(header | device | {"holds": self.holds} | dict(self.data), indent=2)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate(rows, headers, disable_numparse=True)


def status(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
