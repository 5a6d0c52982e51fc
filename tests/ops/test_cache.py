"""The cache of compiled code, on a project that compiles nothing."""

import os
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from ascend_spec.build import CACHE_VARIABLE, BuildError, build

NOBODY = 65534
LIBRARIES = {"libone.so": "the first library", "libtwo.so": "the second library"}
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.18)
project(trivial LANGUAGES NONE)
file(APPEND ${PROJECT_SOURCE_DIR}/builds.log "built\\n")
file(WRITE ${CMAKE_BINARY_DIR}/lib/libone.so "the first library")
if(EXISTS ${PROJECT_SOURCE_DIR}/fail)
  message(FATAL_ERROR "the compiler's own words")
endif()
file(WRITE ${CMAKE_BINARY_DIR}/lib/libtwo.so "the second library")
"""


class Project:
    def __init__(self, folder):
        self.source, self.cache = folder / "source", folder / "the cache"
        self.source.mkdir()
        (self.source / "CMakeLists.txt").write_text(CMAKE_LISTS)

    def build(self, **defines):
        return build("trivial", self.source, [self.source], defines)

    @property
    def builds(self):
        return len((self.source / "builds.log").read_text().split())


@pytest.fixture
def project(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders shut other users out
        os.chmod(folder, 0o755)
        project = Project(Path(folder))
        monkeypatch.setenv(CACHE_VARIABLE, str(project.cache))
        yield project


def libraries_in(entry):
    return {path.name: path.read_text() for path in entry.glob("*.so")}


@contextmanager
def read_only(cache):
    """Permissions do not bind root, so root acts as another user meanwhile."""
    for path in [cache, *cache.rglob("*")]:
        path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        with pytest.raises(PermissionError):
            (cache / "probe").touch()
        yield
    finally:
        os.seteuid(user)


DAMAGE = {
    "a truncated library": lambda entry: os.truncate(entry / "libtwo.so", 5),
    "a changed byte": lambda entry: (entry / "libone.so").write_text("the first librarx"),
    "a missing library": lambda entry: (entry / "libone.so").unlink(),
    "truncated checksums": lambda entry: os.truncate(entry / "SHA256SUMS", 76),
    "no checksums": lambda entry: (entry / "SHA256SUMS").unlink(),
    "a missing folder": shutil.rmtree,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_repaired_once_however_many_workers_find_it(project, damage):
    DAMAGE[damage](project.build())
    together = threading.Barrier(4)

    def worker(_):
        together.wait()
        return libraries_in(project.build())

    with ThreadPoolExecutor(together.parties) as pool:
        assert list(pool.map(worker, range(together.parties))) == [LIBRARIES] * together.parties
    assert project.builds == 2


def test_an_emptied_entry_is_not_sound(project):
    entry = project.build()
    for library in LIBRARIES:
        (entry / library).unlink()
    os.truncate(entry / "SHA256SUMS", 0)
    assert libraries_in(project.build()) == LIBRARIES


def test_a_repair_leaves_alone_the_file_that_a_running_process_has_open(project):
    library = project.build() / "libone.so"
    library.write_text("what that process loaded")
    with library.open() as held:
        assert libraries_in(project.build()) == LIBRARIES
        assert held.read() == "what that process loaded"


def test_a_sound_cache_needs_no_cmake_and_no_write_access(project, monkeypatch):
    entry = project.build()
    monkeypatch.setenv("PATH", "")
    with read_only(project.cache):
        assert project.build() == entry


def test_a_read_only_cache_that_cannot_serve_says_what_to_do(project):
    os.truncate(project.build() / "libone.so", 5)
    with read_only(project.cache):
        with pytest.raises(BuildError, match=f"is damaged, and cannot be .*Set {CACHE_VARIABLE}"):
            project.build()
        with pytest.raises(BuildError, match=f"is missing, and cannot be .*Set {CACHE_VARIABLE}"):
            project.build(CHIP="another")


def test_a_failed_build_shows_its_output_and_is_not_kept(project):
    (project.source / "fail").touch()
    with pytest.raises(BuildError, match="the compiler's own words"):
        project.build()
    (project.source / "fail").unlink()
    assert libraries_in(project.build()) == LIBRARIES


def test_sources_and_settings_choose_the_entry_and_places_do_not(project):
    first = project.build(CHIP="a", HEADERS=Path("/here"))
    assert project.build(CHIP="a", HEADERS=Path("/there")) == first
    assert project.build(CHIP="b", HEADERS=Path("/here")) != first
    (project.source / "kernel.h").write_text("// new")
    assert project.build(CHIP="a", HEADERS=Path("/here")) != first
    assert project.builds == 3


def test_the_cache_lies_with_the_users_other_caches(project, monkeypatch, tmp_path):
    monkeypatch.delenv(CACHE_VARIABLE)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert project.build().parent == tmp_path / "xdg/ascend-spec"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert project.build().parent == tmp_path / ".cache/ascend-spec"
