"""A wheel and a git URL each install outside the checkout, and run the main job."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from tests.harness.engine import Setup

ROOT = Path(__file__).parents[2]

MAIN_JOB = """
import ast, sys
import ascend_spec
from vllm import LLM, SamplingParams

assert ascend_spec.__file__.startswith(sys.argv[1]), ascend_spec.__file__
llm = LLM(**ast.literal_eval(sys.argv[2]))
llm.generate("Hello", SamplingParams(temperature=0, max_tokens=12, ignore_eos=True))
assert llm.collective_rpc("ascend_spec_stats")[0]["graph_replays"] > 0
"""

pytestmark = pytest.mark.xdist_group(__name__)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def files_in(folder):
    package = folder / "ascend_spec"
    return {p.relative_to(package): p.read_bytes() for p in package.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """The working tree's files, committed to a scratch repository and installed both ways."""
    scratch = tmp_path_factory.mktemp("packaging")
    source = scratch / "source"
    skipped = shutil.ignore_patterns(".*", "dist", "__pycache__", "*.egg-info")
    shutil.copytree(ROOT, source, symlinks=True, ignore=skipped)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        subprocess.run(git + command, check=True, capture_output=True)
    pip("wheel", "--no-deps", "--wheel-dir", scratch, source)
    origins = {"wheel": next(scratch.glob("*.whl")), "git": f"git+{source.as_uri()}"}
    for name, origin in origins.items():
        pip("install", "--no-deps", "--no-compile", "--target", scratch / name, origin)
    shutil.rmtree(source)
    return scratch / "wheel", scratch / "git"


def test_both_install_the_same_files_under_our_name_alone(installs):
    wheel, git = installs
    assert files_in(wheel) == files_in(git)
    assert {path.name.split("-")[0] for path in wheel.iterdir()} == {"ascend_spec", "bin"}


def test_installing_asks_for_no_part_of_the_host(installs):
    (distribution,) = metadata.distributions(path=[str(installs[0])])
    required = [name for name in distribution.requires if "extra" not in name]
    assert sorted(required) == ["filelock", "packaging", "pygal", "tabulate", "wrapt"]


@pytest.mark.emulated
def test_the_installed_package_runs_the_main_job(installs, tiny_pair, tmp_path):
    wheel, _ = installs
    arguments = Setup().arguments(*tiny_pair(Setup()))
    del arguments["worker_extension_cls"]
    job = ["python", "-c", MAIN_JOB, wheel, repr(arguments)]
    env = os.environ | {"PYTHONPATH": str(wheel)}
    env |= {"PYTHONDONTWRITEBYTECODE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    command = [wheel / "bin/ascend-spec", "emulate", "--", *job]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
