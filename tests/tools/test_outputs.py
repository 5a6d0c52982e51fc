"""No tool replaces a file that is not of the kind that it writes."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.accept.baseline import baseline_file
from ascend_spec.tools.compare.report import render_report, report_file
from ascend_spec.tools.output.plots import bar_chart, plot_file

VERSION_1 = Path(__file__).with_name("baseline-version-1.json")
RELEASED_PLOT = Path(__file__).with_name("released-plot.svg")
PAIR = ("--model", "absent/target", "--draft", "absent")
COMMANDS = {
    "accept": ("accept", *PAIR, "--update", "--baseline"),
    "bench": ("bench", *PAIR, "--plot"),
    "compare": ("compare", *PAIR, "--report"),
    "doctor": ("doctor", "--output"),
}
USERS_FILES = {
    "prompts": b'{"prompt": "one"}\n{"prompt": "two"}\n',
    "config": b'{"model_type": "llama"}',
    "list": b"[1, 2]",
    "another tool's": b'{"format": "ascend-spec-check", "version": 1}',
    "picture": b'<svg xmlns="http://www.w3.org/2000/svg"/>',
    "page": b"<!doctype html><title>Notes</title>",
    "weights": bytes(range(256)),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("kind", USERS_FILES)
def test_a_users_file_is_kept(tool, tmp_path, command, kind):
    (path := tmp_path / "mine").write_bytes(USERS_FILES[kind])
    code, text = tool(*COMMANDS[command], path)
    assert (code, path.read_bytes()) == (2, USERS_FILES[kind])
    assert f"{path} is not a" in text
    assert "and was left as it is" in text


@pytest.mark.parametrize("command", COMMANDS)
def test_a_pipe_is_not_replaced_by_a_file(tool, tmp_path, command):
    os.mkfifo(path := tmp_path / "pipe")
    code, text = tool(*COMMANDS[command], path)
    assert (code, path.is_fifo()) == (2, True)
    assert "is a device or a pipe" in text


def test_a_later_releases_baseline_is_kept(tool, tmp_path):
    later = json.dumps(json.loads(VERSION_1.read_text()) | {"version": 3})
    (path := tmp_path / "baseline.json").write_text(later)
    code, text = tool(*COMMANDS["accept"], path)
    assert (code, path.read_text()) == (2, later)
    assert "has version 3" in text


def test_benchs_figures_so_far_replace_neither_a_users_file_nor_its_own_input(tool, tmp_path):
    (beside := tmp_path / "plot.partial.json").write_text("{}")
    assert f"{beside} is not a report" in tool(*COMMANDS["bench"], tmp_path / "plot.svg")[1]
    beside.write_text('{"format": "ascend-spec-bench", "version": 1}')
    _, text = tool("bench", "--earlier", beside, "--plot", tmp_path / "plot.svg")
    assert f"This run would replace {beside}" in text


@pytest.mark.parametrize(
    ("file_for", "earlier"),
    [
        (baseline_file, VERSION_1.read_text()),
        (baseline_file, ""),
        (plot_file, RELEASED_PLOT.read_text()),
        (plot_file, bar_chart("title", ("x", "y"), ["a"], {"one": [1]})),
        (report_file, render_report("title", {}, [], [], [], 3)),
    ],
    ids=["baseline", "empty", "released plot", "plot", "report"],
)
def test_our_own_is_replaced_and_keeps_its_permissions(tmp_path, file_for, earlier):
    (path := tmp_path / "ours").write_text(earlier)
    path.chmod(0o600)
    file_for(path).write("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    (output := plot_file(tmp_path / "plot.svg")).check()
    shutil.copy(VERSION_1, output.path)
    with pytest.raises(CouldNotRun, match="is not a plot"):
        output.write("new")
