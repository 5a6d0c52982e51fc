"""`ascend-spec doctor`: this machine, and a self-test of what we assume of an NPU."""

import platform
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

from ascend_spec import families, ops
from ascend_spec.config import MAX_POSITIONS, UnsupportedSetup
from ascend_spec.hosts.common import adapter
from ascend_spec.processes import killed_afterwards
from ascend_spec.tools.output import Outcome, status, table
from ascend_spec.tools.output.files import json_file

_PACKAGES = ("ascend-spec", "vllm", "vllm-ascend", "torch", "torch-npu", "triton-ascend")
_TIMEOUT_S = 1200
_DEFAULT_OUTPUT = Path("ascend-spec-doctor.json")


def _version(package: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return "not installed"


def _cards() -> str:
    npu = torch.get_device_module("npu")
    return f"{npu.device_count()} x {npu.get_device_name()}"


def _host() -> str:
    adapter.installed()
    return "supported"


def _probe(facts: dict[str, str], name: str, find: Callable[[], object]) -> bool:
    try:
        facts[name] = str(find())
    except Exception as error:  # a broken machine is what this tool is for
        facts[name] = f"FAILED: {error}"
        return False
    return True


def _commands(scratch: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Each test's name, what it settles, and its arguments to Python."""
    from ascend_spec.reference.tiny_models import build_pair
    from ascend_spec.tools.doctor import assumptions

    names = list(assumptions.ASSUMPTIONS)
    with suppress(UnsupportedSetup):  # the report's line on the host says so
        names = adapter.load("assumes").NAMES
    for name in names:
        yield name, assumptions.ASSUMPTIONS[name].__doc__ or "", ["-m", assumptions.__name__, name]
    target, draft = build_pair(scratch, "eagle3", "llama", kv_heads=2, max_positions=512, keen=True)
    compare = ["-m", "ascend_spec", "compare", "--model", str(target), "--draft", str(draft)]
    compare += ["--against", "reference", "--dtype", "bfloat16", "--max-num-seqs", "4"]
    compare += ["--gpu-memory-utilization", "0.2", "--limit", "4"]
    yield "engine", "With this torch and sampler, graph drafts are exact.", compare
    # The host switches npugraph_ex off in its default graph mode.
    decode_only = ["--compilation-config.cudagraph_mode", "FULL_DECODE_ONLY"]
    yield "engine_compiled", "So they are where npugraph_ex compiles them.", compare + decode_only
    if torch.get_device_module("npu").device_count() > 1:
        pcp = ["--prefill-context-parallel-size", "2"]
        yield "engine_pcp", "So they are on two cards, with PCP.", compare + pcp
        ranks = ["--data-parallel-size", "2"]
        yield (
            "engine_dp",
            "So they are on two data-parallel ranks, each on its card.",
            compare + ranks,
        )


def _run_test(arguments: list[str]) -> tuple[bool, str]:
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        try:
            output, _ = process.communicate(timeout=_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            with killed_afterwards(psutil.Process(process.pid)):
                return False, f"It did not end within {_TIMEOUT_S} s."
    return process.returncode == 0, output[-8000:]


def _self_test() -> list[dict[str, Any]]:
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, claim, arguments in _commands(Path(scratch)):
            status(f"Testing {name} ...")
            holds, output = _run_test(arguments)
            results.append({"name": name, "claim": claim, "holds": holds, "output": output})
    return results


def run(args: Namespace) -> Outcome:
    tests_wanted = args.self_test or args.device == "npu"
    path = args.output or (_DEFAULT_OUTPUT if tests_wanted else None)
    output = path and json_file(path, "a report of `ascend-spec doctor`", "ascend-spec-doctor")
    if output:
        output.check()
    facts = {"python": f"{platform.python_version()} on {platform.system()} {platform.machine()}"}
    facts |= {package: _version(package) for package in _PACKAGES}
    sound = _probe(facts, "host", _host) & _probe(facts, "cards", _cards)
    sound &= _probe(facts, "kernels", ops.load)
    drafts = [f"{each.method}: {', '.join(each.architectures)}" for each in families.known()]
    facts |= {"drafts": "\n".join(drafts), "positions": f"1 to {MAX_POSITIONS}"}

    tests = _self_test() if tests_wanted and "FAILED" not in facts["cards"] else []
    data: dict[str, Any] = {"facts": facts, "self_test": tests}
    parts = [table([], facts.items())]
    if tests:
        rows = [[t["name"], "holds" if t["holds"] else "FAILED", t["claim"]] for t in tests]
        parts.append(table(["self-test", "result", "assumption"], rows))
    if facts["host"] == "supported" and any(
        t["name"] == "sampling_kernel" and t["holds"] for t in tests
    ):
        from ascend_spec.tools.doctor import samplers

        is_default = adapter.load("assumes").SAMPLES_BY_OUR_KERNEL
        data["samplers"] = samplers.measure(is_default, args.device == "emulated")
        parts.append(samplers.text(data["samplers"]))
    if output:
        parts.append(f"Attach {path} to a bug report.")
    outcome = Outcome(sound and all(test["holds"] for test in tests), "\n\n".join(parts), data)
    if output:
        output.write(outcome.as_json(args) + "\n")
    return outcome
