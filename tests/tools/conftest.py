import json

import pytest

from ascend_spec.tools.cli import main
from tests.harness.engine import Setup


@pytest.fixture
def tool(capsys):
    """Runs the command in this process. Returns its exit code, and what it printed."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        if code == 2:
            return code, printed.err
        return code, json.loads(printed.out) if "--json" in arguments else printed.out

    return run


@pytest.fixture
def pair(tiny_pair):
    return tiny_pair(Setup())


def small_engine(target, draft):
    return [
        *("--model", target, "--draft", draft, "--dtype", Setup.dtype),
        *("--kv-cache-memory-bytes", 2**26, "--gpu-memory-utilization", 0.3),
        *("--compilation-config.cudagraph_mode", "FULL_DECODE_ONLY"),
    ]
