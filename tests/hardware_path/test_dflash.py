"""The host's own DFlash on vllm-ascend 0.23. Its inputs come from a Triton kernel."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.contract.rows.blocks import DFLASH, Blocks
from tests.harness.compare import assert_exact
from tests.harness.engine import Engine, Request
from tests.harness.workloads import prompt

pytestmark = [pytest.mark.emulated, pytest.mark.slow, pytest.mark.usefixtures("like_hardware")]

SETUP = Blocks(**DFLASH, asynchronous=False)


def draft_in_a_batch_that_shrinks(target, draft, without_fix):
    """Three requests replay the graph of four, and the last row's request moves up and goes on."""
    counts = (8, 40, 40, 40)
    requests = [Request(prompt(9, i), count) for i, count in enumerate(counts)]
    with Engine(replace(SETUP, without_fix=without_fix), target, draft) as engine:
        run = engine.generate(requests)
    assert any(step["replayed"] and len(step["requests"]) == 3 for step in run.steps)
    assert_exact(run, SETUP.reference(target, draft), SETUP)


@pytest.mark.parametrize("without_fix", ["", "stale_context"])
def test_padding_rows_spoil_blocks_only_without_our_fix(tiny_pair, without_fix):
    """In a new Python, since this one has chosen the emulator's other mode."""
    command = [sys.executable, "-m", __name__, *tiny_pair(SETUP), without_fix]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == bool(without_fix), done.stderr
    assert ("is not the reference's" in done.stderr) == bool(without_fix), done.stderr


if __name__ == "__main__":
    draft_in_a_batch_that_shrinks(*map(Path, sys.argv[1:3]), sys.argv[3])
