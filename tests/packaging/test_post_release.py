"""vllm-ascend 0.23.0.post1, which has no wheel.

pip would fetch gigabytes to build it. So its Python files and its version are laid over a copy of
0.23.0, ahead of that on the import path.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.request import urlopen

import pytest

from ascend_spec.hosts.common import pins
from ascend_spec.hosts.common.sources import Sources
from ascend_spec.reference.eagle3 import DenseEagle3
from demo.server import DRAFT, PROMPTS, serve, target_folder
from tests import upgrade
from tests.hardware_path.test_serve import assert_drafts_as_the_reference

pytestmark = [pytest.mark.slow, pytest.mark.emulated, pytest.mark.xdist_group(__name__)]

RELEASE = "0.23.0.post1"
SHA256 = "a3b9f4a5dd7aa50c37e03d1f35937c4ae5aeacc49b734cac74d59ce5757738e1"


def fetch_archive(folder):
    """From whichever index pip is set to use."""
    listing = [sys.executable, "-m", "pip", "index", "versions", "vllm-ascend", "-vv"]
    links = subprocess.run(listing, capture_output=True, text=True, check=True).stdout
    name = f"vllm_ascend-{RELEASE}.tar.gz"
    with urlopen(re.search(rf"\S+/{re.escape(name)}", links)[0], timeout=300) as reply:
        archive = reply.read()
    assert hashlib.sha256(archive).hexdigest() == SHA256
    (folder / name).write_bytes(archive)
    return folder / name


@pytest.fixture(scope="module")
def overlay(tmp_path_factory):
    scratch, site = tmp_path_factory.mktemp("archive"), tmp_path_factory.mktemp("site")
    source = upgrade.unpacked(fetch_archive(scratch), scratch)
    shutil.copytree(Path(find_spec("vllm_ascend").origin).parent, site / "vllm_ascend")
    for file in (source / "vllm_ascend").rglob("*.py"):
        shutil.copy(file, site / file.relative_to(source))
    (about := site / f"vllm_ascend-{RELEASE}.dist-info").mkdir()
    shutil.copy(source / "PKG-INFO", about / "METADATA")
    entry_points = metadata.distribution("vllm-ascend").read_text("entry_points.txt")
    (about / "entry_points.txt").write_text(entry_points)
    return site


@pytest.fixture
def on_post1(overlay, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{overlay}{os.pathsep}{os.environ['PYTHONPATH']}")


def test_its_lock_is_current(overlay):
    lock = json.loads((pins.LOCKS / f"{RELEASE}.json").read_text())
    assert lock == upgrade.lock_of(Sources([overlay]))


@pytest.mark.usefixtures("on_post1")
def test_the_demo_pair_streams_from_the_draft_graph(tmp_path):
    with serve(tmp_path / "log", ["--dtype", "float32"]) as server:
        assert server.totals("ascend_spec_launch_info", vllm_ascend_version=RELEASE) == [1]
        assert_drafts_as_the_reference(server, DenseEagle3(target_folder(), DRAFT), PROMPTS[:2])


@pytest.mark.usefixtures("on_post1")
def test_hybrids_need_the_same_fixes_and_are_exact_with_them():
    """It changes the idle step that idle_replay wraps, and mends a race beside late_counts's."""
    tests = Path(__file__).parents[1] / "hosts/test_hybrid.py"
    chosen = "late_counts or idle_replay or idle_step or moving_rows or slow_side_stream"
    command = [sys.executable, "-m", "pytest", tests, "-m", "", "-k", chosen]
    assert subprocess.run(command).returncode == 0
