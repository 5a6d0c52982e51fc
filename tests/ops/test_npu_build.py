"""The build for a real card, as far as it goes with no CANN. tests/ops/cann stands in for that."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from ascend_spec.build import CACHE_VARIABLE, BuildError
from ascend_spec.emulator.launcher import SITE
from ascend_spec.ops.library import build_library, chip_to_compile_for

pytestmark = [pytest.mark.xdist_group(__name__), pytest.mark.emulated]

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "ops/ascend_spec_kernels"
COMMAND = Path(sys.executable).with_name("ascend-spec")
TORCH_NPU = "torch-npu==2.10.0.post4"

LAUNCH = """
import os, sys
import torch  # brings up the emulated NPU, from its usual cache
from ascend_spec import ops

os.environ["ASCEND_SPEC_CACHE_DIR"] = sys.argv[1]
os.environ["PATH"] = ""  # no cmake
print(ops.load())
"""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def cann(tmp_path_factory):
    """An installation of the stand-in. Its runtime is our CPU model of a vector core."""
    home = tmp_path_factory.mktemp("cann")
    shutil.copytree(Path(__file__).with_name("cann"), home / "tools/tikcpp/ascendc_kernel_cmake")
    shutil.copytree(KERNELS / "standin", home / "include")
    shutil.copytree(SITE / "torch_npu/include", home / "include", dirs_exist_ok=True)
    (home / "lib64").mkdir()
    libraries = {
        "ascendcl": 'extern "C" const char* aclrtGetSocName() { return "Ascend910B1"; }',
        "runtime": f'#include "{home}/include/core.cpp"',
        "torch_npu": "",  # the emulated torch_npu has no library of that name
    }
    for name, source in libraries.items():
        command = ["c++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", f"lib{name}.so"]
        subprocess.run(command, input=source, text=True, cwd=home / "lib64", check=True)
    return home


@pytest.fixture(scope="module")
def built(cann, tmp_path_factory):
    """`ascend-spec build` on a machine with no driver, and with all that would upset CANN."""
    home = tmp_path_factory.mktemp("home") / "Jane Doe"
    site = shutil.copytree(SITE, home / "site packages")
    shutil.copytree(KERNELS, site / KERNELS.name)
    (site / "torch_npu/__init__.py").write_text("raise ImportError('libascend_hal.so')")
    (link := home / "latest").symlink_to(cann)
    env = os.environ | {
        "PYTHONPATH": str(site),
        "ASCEND_HOME_PATH": str(link),
        CACHE_VARIABLE: str(home / "first cache"),
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_BUILD_TYPE": "",
        "DESTDIR": str(home / "staging"),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "1",
    }
    result = run(COMMAND, "build", "--soc-version", "910b", env=env)
    assert result.returncode == 0, result.stderr
    # As into an image: nothing may depend on where it was built.
    cache = (home / "first cache").rename(home / "second cache")
    shutil.rmtree(site)
    return SimpleNamespace(cache=cache, entry=cache / Path(result.stdout.strip()).name)


def launch(cann, cache, **variables):
    env = os.environ | {"ASCEND_HOME_PATH": str(cann), "SOC_VERSION": ""} | variables
    return run(sys.executable, "-c", LAUNCH, cache, env=env)


def test_a_launch_loads_and_runs_what_was_built_ahead_through_cann(cann, built):
    result = launch(cann, built.cache, LD_LIBRARY_PATH=str(cann / "lib64"))  # as set_env.sh does
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == str(built.entry / "libascend_spec_ops.so")
    assert (built.entry / "libascend_spec_kernels.so").exists()  # only CANN's branch makes it


def test_a_launch_names_the_library_of_cann_that_is_out_of_reach(cann, built):
    error = launch(cann, built.cache).stderr.splitlines()[-1]
    assert "cannot open shared object file" in error
    assert "source CANN's set_env.sh" in error


def test_the_kernels_library_cannot_be_loaded_alone(cann, built):
    """So the binding finds it by a run path, and `load()` does not load it first."""
    load = f"import ctypes; ctypes.CDLL({str(built.entry / 'libascend_spec_kernels.so')!r})"
    env = os.environ | {"LD_LIBRARY_PATH": str(cann / "lib64")}
    assert "undefined symbol" in run(sys.executable, "-c", load, env=env).stderr


# Every name that vllm-ascend's setup.py takes for these cards, and those that the cards report.
A2 = "910b ascend910b1 ascend910b2 ascend910b2c ascend910b3 ascend910b4 ascend910b4-1 Ascend910B3"
A3 = "910c 910C Ascend910_9382 " + " ".join(f"ascend910_93{n}" for n in (62, 72, 81, 82, 91, 92))


@pytest.mark.parametrize(("names", "chip"), [(A2, "ascend910b1"), (A3, "ascend910_9391")])
def test_every_name_of_a_series_compiles_for_one_chip(names, chip):
    assert {chip_to_compile_for(name) for name in names.split()} == {chip}


@pytest.mark.parametrize("name", ["ascend910b", "Ascend910ProB", "310p", "ascend950pr_9599", ""])
def test_other_chips_are_refused(name):
    with pytest.raises(BuildError, match=f"no kernels for the chip '{name}'"):
        chip_to_compile_for(name)


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))


@pytest.mark.usefixtures("empty_cache")
def test_a_scratch_folder_with_a_space_is_named(cann, tmp_path, monkeypatch):
    (tmp_path / "my files").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "my files"))
    monkeypatch.setenv("ASCEND_HOME_PATH", str(cann))
    with pytest.raises(BuildError, match=r"Set\s+TMPDIR"):
        build_library("910c")


@pytest.mark.usefixtures("empty_cache")
def test_a_cann_with_a_space_is_named(cann, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(shutil.copytree(cann, tmp_path / "my cann")))
    with pytest.raises(BuildError, match="its own path holds a space"):
        build_library("910c")


def test_another_version_of_cann_is_built_anew(cann, built, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(cann))
    monkeypatch.setenv(CACHE_VARIABLE, str(built.cache))
    monkeypatch.setenv("PATH", "")
    assert build_library("Ascend910B4").parent == built.entry
    (cann / "include/version").mkdir()
    try:
        (cann / "include/version/asc_devkit_version.h").write_text("// upgraded in place")
        with pytest.raises(BuildError, match="cmake, which is not on PATH"):
            build_library("Ascend910B4")
    finally:
        shutil.rmtree(cann / "include/version")


@pytest.fixture(scope="module")
def torch_npu_headers(request):
    """The vendor's wheel, kept in pytest's cache. Only its headers are unpacked."""
    folder = request.config.cache.mkdir("torch-npu")
    if not list(folder.glob("*.whl")):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*download, "--dest", folder, TORCH_NPU], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [n for n in wheel.namelist() if n.startswith("torch_npu/include")])
    return folder / "torch_npu"


def configure_by_hand(folder, torch_npu, cann):
    defines = {
        "TORCH_DIR": Path(torch.__file__).parent,
        "TORCH_CXX11_ABI": 1,
        "TORCH_NPU_DIR": torch_npu,
        "ASCEND_HOME_PATH": cann,
        "SOC_VERSION": "ascend910_9391",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
    }
    return run("cmake", "-S", ROOT, "-B", folder, *(f"-D{k}={v}" for k, v in defines.items()))


def test_a_real_torch_npu_never_gets_the_cpu_model(tmp_path, torch_npu_headers):
    result = configure_by_hand(tmp_path, torch_npu_headers, cann=tmp_path)
    assert "ascendc.cmake was not found" in result.stderr


def test_the_binding_type_checks_against_torch_npu(cann, tmp_path, torch_npu_headers):
    result = configure_by_hand(tmp_path, torch_npu_headers, cann)
    assert result.returncode == 0, result.stderr
    options = tmp_path.glob("**/auto_gen/ascend_spec_kernels/device_options")
    assert [path.read_text() for path in options] == ["--cce-auto-sync=off"]
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    (command,) = [entry["command"] for entry in commands if entry["file"].endswith("binding.cpp")]
    # torch_npu's headers are for torch 2.10, which still had named tensors.
    (tmp_path / "shim/ATen").mkdir(parents=True)
    (tmp_path / "shim/ATen/NamedTensorUtils.h").write_text(
        "#pragma once\n#include <c10/util/ArrayRef.h>\n"
        "namespace at { struct Dimname {}; using DimnameList = c10::ArrayRef<Dimname>; }\n"
    )
    check = f"{command} -fsyntax-only -idirafter {tmp_path}/shim -include ATen/NamedTensorUtils.h"
    result = run("sh", "-c", check, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
