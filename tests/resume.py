"""`--resume FILE`: a run leaves out the tests that FILE lists, and adds each one that passes."""

import re
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--resume", type=Path, help="a file of the tests that have already passed")


def pytest_configure(config):
    if path := config.getoption("resume"):
        config.pluginmanager.register(Resume(path, is_worker=hasattr(config, "workerinput")))


def _name(node_id):
    return re.sub(r"@[^\]]*$", "", node_id)  # xdist adds the test's group


class Resume:
    def __init__(self, path, is_worker):
        self._path, self._is_worker = path, is_worker
        self._passed = set(path.read_text().splitlines()) if path.exists() else set()

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[i for i in items if _name(i.nodeid) in self._passed])
        items[:] = [item for item in items if _name(item.nodeid) not in self._passed]

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed and not self._is_worker:
            with self._path.open("a") as passed:
                print(_name(report.nodeid), file=passed)
