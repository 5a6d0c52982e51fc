"""The default mode and --like-hardware: what each lets a process import, and who inherits it."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ascend_spec.emulator import launcher, vendor
from ascend_spec.tools import cli

HERE = Path(__file__).parent
IMPORTABLE = """
from importlib.util import find_spec
import torch
print(*[name for name in ("triton", "npugraph_ex", "torchnpugen") if find_spec(name)])
"""


def emulate(*arguments, **options):
    command = [sys.executable, "-m", "ascend_spec", "emulate", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
    return result.stdout


def test_the_tests_that_need_the_flag():
    pytest_command = ["python", "-m", "pytest", "-q", "--confcutdir", HERE, HERE / "like_hardware"]
    emulate("--like-hardware", "--", *pytest_command, cwd=HERE.parents[1])


@pytest.mark.parametrize(
    ("flags", "importable"), [([], []), (["--like-hardware"], ["triton", "npugraph_ex"])]
)
def test_either_mode_starts_from_the_other_and_children_inherit_it(flags, importable):
    other_mode = launcher.environment(os.environ, 1, like_hardware=not flags)
    grandchild = ["sh", "-c", f"python -c {shlex.quote(IMPORTABLE)}; exit $?"]
    assert emulate(*flags, "--", *grandchild, env=other_mode).split() == importable


def test_outside_the_emulator_the_borrowed_packages_cannot_be_imported():
    assert (vendor.folder() / "torch_npu/__init__.py").exists()
    script = "from importlib.util import find_spec; assert not find_spec('torch_npu')"
    subprocess.run([sys.executable, "-I", "-c", script], check=True)


def test_a_missing_or_outdated_package_is_refused_with_the_command_that_installs_it(
    tmp_path, monkeypatch, capsys
):
    newer = tmp_path / "like-hardware.txt"
    newer.write_text("triton==99.0\n")
    monkeypatch.setattr(vendor, "REQUIREMENTS", newer)
    assert cli.main(["emulate", "--like-hardware", "--", "no-such-program"]) == 2
    command = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert command[:5] == [sys.executable, "-m", "pip", "install", "--no-deps"]
    assert command[-2:] == ["-r", str(newer)]
    assert str(Path(command[command.index("--target") + 1]).parent) in sys.path


def test_the_chip_is_chosen_by_flag_and_inherited():
    show = ["sh", "-c", f"echo ${launcher.CHIP_VARIABLE}"]
    again = [sys.executable, "-m", "ascend_spec", "emulate", "--", *show]
    assert emulate("--chip", "a3", "--", *again).split() == ["A3"]


def test_the_chip_is_read_anew_and_an_unknown_one_is_refused(monkeypatch, capsys):
    monkeypatch.setenv(launcher.CHIP_VARIABLE, "A3")
    assert torch.npu.get_soc_version() in range(250, 256)
    monkeypatch.setenv(launcher.CHIP_VARIABLE, "910")
    assert cli.main(["emulate", "--", "no-such-program"]) == 2
    assert "must be A2 or A3, but is '910'" in capsys.readouterr().err
