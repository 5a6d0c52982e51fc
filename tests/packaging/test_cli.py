"""The `ascend-spec` command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("ascend-spec")
WHERE = "import importlib.util as u; print(u.find_spec('torch_npu').origin)"

pytestmark = pytest.mark.emulated


def run(*arguments, pythonpath=""):
    env = os.environ | {"PYTHONPATH": str(pythonpath), "SOC_VERSION": ""}
    return subprocess.run([COMMAND, *arguments], env=env, capture_output=True, text=True)


def test_importing_torch_is_enough_and_children_inherit_the_device():
    child = "import torch; print(torch.ones(1, device='npu').device, torch.npu.mem_get_info()[1])"
    result = run("emulate", "--memory-gib", "0.5", "--", "sh", "-c", f'python -c "{child}"; exit 7')
    assert (result.stdout.split(), result.returncode) == (["npu:0", str(2**29)], 7)


def test_a_real_torch_npu_is_hidden_only_when_asked(tmp_path):
    (tmp_path / "torch_npu").mkdir()
    (tmp_path / "torch_npu/__init__.py").touch()
    refused = run("emulate", "--", "python", "-c", WHERE, pythonpath=tmp_path)
    assert refused.returncode == 2
    assert f"a real torch_npu is installed at {tmp_path}" in refused.stderr
    forced = run("emulate", "--force", "--", "python", "-c", WHERE, pythonpath=tmp_path)
    assert "emulator/site/torch_npu" in forced.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["emulate"], "no command given"),
        (["emulate", "--", "no-such-program"], "cannot run 'no-such-program'"),
        (["doctor", "--device", "npu"], "no real torch_npu"),
        (["emulate", "--memory-gib", "0", "--", "true"], "0 is not a positive size"),
        (["build"], "name the chip with --soc-version or SOC_VERSION"),
        (["build", "--soc-version", "910b"], "against torch_npu, which is not installed"),
    ],
)
def test_bad_usage_exits_with_2(arguments, message):
    result = run(*arguments)
    assert result.returncode == 2
    assert message in result.stderr


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "ascend_spec", "bench", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--batches" in result.stdout
    assert not re.findall(r"\| +(torch|numpy|vllm)$", result.stderr, re.MULTILINE)


def test_requirements_pin_the_host():
    assert {"vllm==0.23.0", "vllm_ascend==0.23.0"} <= set(run("requirements").stdout.split())
    newer = set(run("requirements", "--host", "0.35").stdout.split())
    assert {"vllm==0.35.0", "vllm_ascend==0.35.0rc1", "torch==2.13.0"} <= newer
    assert "vllm==0.23.0" not in newer
