"""What can be checked of the NPU build with no CANN: the binding's types, and the CMake branch."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.xdist_group(__name__)

ROOT = Path(__file__).parents[2]
TORCH = Path(torch.__file__).parent
TORCH_NPU = "torch-npu==2.10.0.post4"

# Stands for CANN's module: it notes what it was given, and makes an ordinary target.
STUB_ASCENDC_CMAKE = """
function(ascendc_library name type)
  file(WRITE ${CMAKE_BINARY_DIR}/call.txt
    "${type};${SOC_VERSION};${RUN_MODE};${ASCEND_CANN_PACKAGE_PATH};${ARGN}")
  add_library(${name} ${type} ${ARGN})
endfunction()
"""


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


@pytest.fixture
def configure(tmp_path, torch_npu_headers):
    def run(soc_version, cann_folder="compiler/tikcpp/ascendc_kernel_cmake"):
        (tmp_path / "cann" / cann_folder).mkdir(parents=True)
        (tmp_path / "cann" / cann_folder / "ascendc.cmake").write_text(STUB_ASCENDC_CMAKE)
        defines = {
            "TORCH_DIR": TORCH,
            "TORCH_CXX11_ABI": 1,
            "TORCH_NPU_DIR": torch_npu_headers,
            "ASCEND_HOME_PATH": tmp_path / "cann",
            "SOC_VERSION": soc_version,
            "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        }
        flags = [f"-D{name}={value}" for name, value in defines.items()]
        command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("soc_version", ["Ascend910B4-1", "ascend910_9391"])
def test_cann_builds_the_same_kernel_sources(configure, tmp_path, soc_version):
    result = configure(soc_version)
    assert result.returncode == 0, result.stderr
    kind, soc, mode, cann, *sources = (tmp_path / "build/call.txt").read_text().split(";")
    assert (kind, soc, mode, cann) == ("SHARED", soc_version.lower(), "npu", str(tmp_path / "cann"))
    assert sorted(map(Path, sources)) == sorted(
        (ROOT / "ops/ascend_spec_kernels/kernels").glob("*.cpp")
    )
    assert "standin" not in (tmp_path / "build/compile_commands.json").read_text()


@pytest.mark.parametrize("soc_version", ["ascend910b", "ascend310p3", ""])
def test_other_chips_are_refused(configure, soc_version):
    assert f"SOC_VERSION is '{soc_version}'" in configure(soc_version).stderr


def test_a_real_torch_npu_never_gets_the_standin(configure):
    assert "ascendc.cmake was not found" in configure("ascend910b1", "elsewhere").stderr


def test_the_binding_type_checks_against_torch_npu(configure, tmp_path):
    configure("ascend910b1")
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    (command,) = [entry["command"] for entry in commands if entry["file"].endswith("binding.cpp")]
    # torch_npu's headers are for torch 2.10, which still had named tensors.
    (tmp_path / "shim/ATen").mkdir(parents=True)
    (tmp_path / "shim/ATen/NamedTensorUtils.h").write_text(
        "#pragma once\n#include <c10/util/ArrayRef.h>\n"
        "namespace at { struct Dimname {}; using DimnameList = c10::ArrayRef<Dimname>; }\n"
    )
    check = f"{command} -fsyntax-only -idirafter {tmp_path}/shim -include ATen/NamedTensorUtils.h"
    result = subprocess.run(
        check, shell=True, cwd=tmp_path / "build", capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
