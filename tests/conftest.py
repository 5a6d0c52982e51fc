"""Run the tests with `ascend-spec emulate -- pytest`, or with plain `pytest` on an NPU."""

import functools
import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # engines and their workers share the cores
os.environ["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = "120"
os.environ["CI"] = "true"  # torch is stricter with it, and users' acceptance gates run with it
os.environ["VLLM_NO_USAGE_STATS"] = "1"

from ascend_spec.observe.against_reference import load_reference
from ascend_spec.reference.tiny_models import build_pair
from tests.harness import workloads
from tests.harness.compare import assert_exact
from tests.harness.engine import EMULATED, Engine, Request, Setup


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("brief"):
            workload = item.callspec.params.get("workload")
            if workload and workload not in workloads.BRIEF:
                item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulated") and not EMULATED:
        pytest.skip("needs the emulated NPU")


class Bench:
    """A running engine, and the reference for its models."""

    def __init__(self, setup, pair, reference):
        self.setup, self.reference = setup, reference
        self.engine = Engine(setup, *pair)
        self._pair, self._prefill_node = pair, None

    def generate(self, requests, **options):
        """Prompts that a decode node is to load go through a prefill node first."""
        if remote := [Request(request.prompt, 1) for request in requests if request.load]:
            own = {"role": "producer", "mode": "NONE", "forced_length": 0, "without_fix": ""}
            self._prefill_node = self._prefill_node or Engine(
                replace(self.setup, **own), *self._pair
            )
            self._prefill_node.generate(remote)
        return self.engine.generate(requests, **options)

    def run_exactly(self, requests, **options):
        """Generates, and holds the run to the reference."""
        run = self.generate(requests, **options)
        run.accepted_counts = assert_exact(run, self.reference, self.setup)
        return run

    @contextmanager
    def sabotaged(self, *fault):
        self.engine.call("sabotage", *fault)
        try:
            yield
        finally:
            self.engine.call("repair")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for engine in filter(None, (self.engine, self._prefill_node)):
            engine.close()


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    @functools.cache
    def pair(*recipe):
        return build_pair(tmp_path_factory.mktemp("pair"), *recipe)

    return lambda setup: pair(setup.method, setup.family, setup.kv_heads, setup.max_len)


@pytest.fixture(scope="session")
def open_bench(tiny_pair):
    def start(setup):
        pair = tiny_pair(setup)
        return Bench(setup, pair, load_reference(setup.method, *pair))

    return start


@pytest.fixture(scope="session")
def plain(open_bench):
    """For a set-up, the same models on one rank, with neither speculation nor the plugin."""
    with ExitStack() as running:

        @functools.cache
        def start(grammars):
            setup = Setup(k=0, plugin=False, mode="NONE", grammars=grammars)
            return running.enter_context(open_bench(setup))

        yield lambda setup: start(setup.grammars)
