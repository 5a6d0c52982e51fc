"""A wheel and a git URL each install from a clone with no symbolic links, and serve elsewhere."""

import json
import os
import socket
import subprocess
import sys
import time
import venv
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ascend_spec.processes import killed_afterwards
from tests.harness.engine import Setup

pytestmark = pytest.mark.xdist_group(__name__)

ROOT = Path(__file__).parents[2]
PACKAGES = {"ascend_spec": ".", "ascend_spec_graph": "graph", "ascend_spec_kernels": "ops"}
VLLM = Path(sys.executable).with_name("vllm")
# What the tests and `ascend-spec emulate` have set, and a user's shell has not.
NOT_A_USERS = ("OMP_NUM_THREADS", "VLLM_", "PYTHONPATH", "PYTEST_", "TORCH", "CI")


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def pip(*arguments):
    output_of(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def site_of(environment):
    return next(environment.glob("lib/*/site-packages"))


def files_under(folder, package):
    paths = [path for path in (folder / package).rglob("*") if path.is_file()]
    return {p.relative_to(folder): p.read_bytes() for p in paths if "__pycache__" not in p.parts}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree, committed to a scratch repository, and cloned as where links are off."""
    scratch = tmp_path_factory.mktemp("clone")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    output_of(*git, "init", "--quiet", "--bare", scratch / "origin")
    tree = [f"--git-dir={scratch / 'origin'}", f"--work-tree={ROOT}"]
    output_of(*git, *tree, "add", "--all", cwd=ROOT)
    output_of(*git, *tree, "commit", "--no-gpg-sign", "--message", "Test", cwd=ROOT)
    output_of(*git, "clone", "-q", "-c", "core.symlinks=false", "origin", "clone", cwd=scratch)
    return scratch / "clone"


@pytest.fixture(scope="module")
def installs(clone, tmp_path_factory):
    """A virtual environment for each way to install. It borrows the host's packages from ours."""
    scratch = tmp_path_factory.mktemp("installs")
    pip("wheel", "--no-deps", "--wheel-dir", scratch, clone)
    origins = {"wheel": next(scratch.glob("*.whl")), "git": f"git+{clone.as_uri()}"}
    # Python reads no .pth file in a borrowed folder, so our editable install stays out of sight.
    borrowed = "\n".join(folder for folder in sys.path if folder.endswith("-packages"))
    environments = {way: scratch / f"from {way}" for way in origins}
    for way, environment in environments.items():
        venv.create(environment, symlinks=True)
        python = environment / "bin/python"
        pip("--python", python, "install", "--no-deps", "--no-compile", origins[way])
        (site_of(environment) / "host.pth").write_text(borrowed)
    return environments


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_each_way_installs_every_file_of_our_packages_and_no_other(clone, installs, way):
    site = site_of(installs[way])
    assert {path.name.split("-")[0] for path in site.iterdir()} == {*PACKAGES, "host.pth"}
    for package, home in PACKAGES.items():
        assert files_under(site, package) == files_under(clone / home, package) != {}


@pytest.fixture
def distribution(installs):
    (found,) = metadata.distributions(path=[str(site_of(installs["wheel"]))])
    return found


def test_installing_asks_for_no_part_of_the_host(distribution):
    required = [name for name in distribution.requires if "extra" not in name]
    assert sorted(required) == [
        "chardetng-py",
        "filelock",
        "packaging",
        "pygal",
        "tabulate",
        "webencodings",
        "wrapt",
    ]


def test_the_wheel_carries_its_licence(distribution):
    assert distribution.metadata["License-Expression"] == "Apache-2.0"
    assert "Version 2.0, January 2004" in distribution.read_text("licenses/LICENSE")


def test_the_installed_command_gives_its_version(installs, distribution):
    printed = output_of(installs["wheel"] / "bin/ascend-spec", "--version")
    assert printed == f"ascend-spec {distribution.version}\n"


@contextmanager
def serving(environment, folder, *arguments):
    """Runs `vllm serve` from `environment`, in `folder`, and yields a client of it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [environment / "bin/ascend-spec", "emulate", "--", "python", VLLM, "serve"]
    command += [*arguments, "--host", "127.0.0.1", "--port", str(port)]
    env = {name: value for name, value in os.environ.items() if not name.startswith(NOT_A_USERS)}
    env["VLLM_NO_USAGE_STATS"] = "1"
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as api:
            while not is_up(api):
                assert server.poll() is None, (folder / "log").read_text()[-6000:]
                time.sleep(0.5)
            yield api
    finally:
        with suppress(psutil.NoSuchProcess), killed_afterwards(psutil.Process(server.pid)):
            server.terminate()
            server.wait(timeout=60)


def is_up(api):
    with suppress(httpx.ConnectError):
        return api.get("/health").is_success
    return False


def total(api, name):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == name)


@pytest.mark.emulated
@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_it_serves_outside_the_checkout_in_a_plain_environment(installs, way, tiny_pair, tmp_path):
    target, draft = tiny_pair(Setup())
    speculation = {"method": "eagle3", "model": str(draft), "num_speculative_tokens": 3}
    flags = ["--enforce-eager", "--max-model-len", "128", "--max-num-seqs", "2"]
    flags += ["--kv-cache-memory-bytes", str(2**24)]
    flags += ["--speculative-config", json.dumps(speculation)]
    flags += ["--additional-config", json.dumps({"ascend_spec": {"enabled": True}})]
    with serving(installs[way], tmp_path, target, *flags) as api:
        before = total(api, "ascend_spec_draft_steps_total")
        request = {"prompt": "Hello", "max_tokens": 12, "temperature": 0, "ignore_eos": True}
        reply = api.post("/v1/completions", json=request).raise_for_status().json()
        assert reply["usage"]["completion_tokens"] == 12
        assert total(api, "ascend_spec_draft_steps_total") >= before + 12 / 4
        assert total(api, "vllm:spec_decode_num_draft_tokens_total") > 0

    where = f"import {', '.join(PACKAGES)}; print({', '.join(f'{p}.__file__' for p in PACKAGES)})"
    places = output_of(installs[way] / "bin/python", "-I", "-c", where)
    assert places.count(str(site_of(installs[way]))) == len(PACKAGES)
