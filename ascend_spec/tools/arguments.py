"""The command line of each tool."""

import argparse
import math
from pathlib import Path
from typing import Any

ENGINE_TOOLS = ("compare", "accept", "bench")  # these pass other flags on to vLLM


def _size(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive size")
    return value


def _share(text: str) -> float:
    if not 0 < (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a share above 0 and up to 1, such as 0.2")
    return value


def _count(text: str, least: int = 1) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
    return int(text)


def _counts(text: str, least: int = 1) -> list[int]:
    return sorted({_count(part, least) for part in text.split(",")})


def _tool(tools: Any, name: str, summary: str) -> argparse.ArgumentParser:
    epilog = "Any other flag goes to vLLM's engine." if name in ENGINE_TOOLS else None
    parser = tools.add_parser(
        name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    if name != "check":
        parser.add_argument("--device", choices=["auto", "npu", "emulated"], default="auto")
    if name != "doctor":
        parser.add_argument("--model", required=True, help="the target: a folder or a hub name")
        parser.add_argument("--draft", required=name != "accept", help="the draft, likewise")
    if name in ENGINE_TOOLS:
        parser.add_argument("--method", choices=["eagle3", "eagle", "mtp"], default="eagle3")
        parser.add_argument("--prompts", type=Path, metavar="FILE", help="text, JSON Lines or JSON")
    return parser


def _number(parser: argparse.ArgumentParser, flag: str, default: int, meaning: str) -> None:
    parser.add_argument(
        flag, type=_count, default=default, metavar="N", help=f"{meaning} ({default})"
    )


def _add_compare(tools: Any) -> None:
    parser = _tool(tools, "compare", "find where graph mode first differs from another run")
    parser.add_argument(
        "--against", choices=["eager", "reference", "stock", "plain"], default="eager"
    )
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="write a page with plots")
    _number(parser, "-k", 3, "draft positions")
    _number(parser, "--max-tokens", 64, "of each answer")
    parser.add_argument("--limit", type=_count, metavar="N", help="prompts (8, or all in FILE)")


def _add_accept(tools: Any) -> None:
    parser = _tool(tools, "accept", "fail if acceptance has fallen below a baseline")
    parser.add_argument("--baseline", type=Path, required=True, metavar="FILE")
    parser.add_argument("--update", action="store_true", help="write the baseline")
    parser.add_argument("--url", help="gate the server at this address, and start no engine")
    parser.add_argument("-k", type=_count, metavar="N", help="draft positions (3, or the server's)")
    _number(parser, "--max-tokens", 128, "of each answer")
    parser.add_argument("--limit", type=_count, metavar="N", help="prompts (all)")
    parser.add_argument(
        "--loss", type=_share, default=0.2, help="the relative loss that it must catch (0.2)"
    )


def _add_bench(tools: Any) -> None:
    parser = _tool(tools, "bench", "time plain decoding, the stock drafter and ours, side by side")
    lists: dict[str, Any] = {"type": _counts, "metavar": "N,N"}
    parser.add_argument("-k", default=[1, 3, 5], help="draft positions (1,3,5)", **lists)
    parser.add_argument("--batches", default=[1, 16], help="batch sizes (1,16)", **lists)
    parser.add_argument("--pcp", default=[1], help="prefill context parallel sizes (1)", **lists)
    parser.add_argument(
        "--contexts",
        type=lambda text: _counts(text, least=0),
        default=[0],
        metavar="N,N",
        help="prompt lengths in tokens; 0 leaves the prompts as they are (0)",
    )
    _number(parser, "--tokens", 48, "timed for each request")
    _number(parser, "--repeats", 5, "of each case")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.svg", default=Path("ascend-spec-bench.svg")
    )
    parser.add_argument(
        "--one-at-a-time",
        action="store_true",
        help="restart the engines for each repeat, if the three do not fit in memory together",
    )


def _add_check(tools: Any) -> None:
    parser = _tool(tools, "check", "find what is wrong with an EAGLE3 draft, with no engine")
    parser.add_argument("--max-model-len", type=_count, metavar="N", help="(the target's own)")


def _add_doctor(tools: Any) -> None:
    parser = _tool(tools, "doctor", "describe this machine, and test what we assume of an NPU")
    parser.add_argument("--self-test", action="store_true", help="on the emulated NPU too")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="the file for a bug report (ascend-spec-doctor.json, after a self-test)",
    )


def _add_emulate(tools: Any, memory_gib: float) -> None:
    parser = tools.add_parser("emulate", help="run a command on the emulated NPU")
    parser.add_argument(
        "--memory-gib",
        type=_size,
        default=memory_gib,
        metavar="GIB",
        help="memory of each emulated card (%(default)s)",
    )
    parser.add_argument("--force", action="store_true", help="hide an installed torch_npu")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")


def build_parser(memory_gib: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ascend-spec", description="EAGLE3 on Ascend NPUs.")
    tools = parser.add_subparsers(dest="tool", required=True)
    for add in (_add_check, _add_compare, _add_accept, _add_bench, _add_doctor):
        add(tools)
    _add_emulate(tools, memory_gib)
    tools.add_parser("requirements", help="print the packages to install on a machine with no NPU")
    return parser
