"""Run the tests with `ascend-spec emulate -- pytest`, or with plain `pytest` on an NPU."""

import functools
import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # engines and their workers share the cores
os.environ["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = "120"
os.environ["CI"] = "true"  # torch is stricter with it, and users' acceptance gates run with it
os.environ["VLLM_NO_USAGE_STATS"] = "1"

from tests.harness.compare import assert_exact
from tests.harness.engine import EMULATED, RUNNER_V2, Engine, Request, Setup
from tests.harness.workloads import prompt

IDLE_ENGINES = 4  # kept running by each pytest worker, for the next test that wants one
TESTS = Path(__file__).parent
ON_BOTH_HOSTS = (
    "contract/",
    "core/",
    "differential/",
    "published/",
    "hardware_path/test_serve.py",
    "ops/test_join_kernel.py",
    "test_support_table.py",
    "tools/test_guide.py",
    "hosts/test_pins.py",
    "hosts/test_server_fixes.py",
)


def is_for_this_host(path):
    """runner_v2/ is for vllm-ascend 0.35, and most of the rest for 0.23."""
    name = path.relative_to(TESTS).as_posix()
    return name.startswith(ON_BOTH_HOSTS) or name.startswith("runner_v2/") == RUNNER_V2


def pytest_ignore_collect(collection_path):
    is_test = collection_path.name.startswith("test_")
    return (is_test and not is_for_this_host(collection_path)) or None


def _turn(item):
    """Each engine's tests run together, and quick ones come last, to even out the workers."""
    group = item.get_closest_marker("xdist_group")
    if {"tiny_pair", "acceptance_gate"}.isdisjoint(item.fixturenames) and not group:
        return 2, ""
    return (0, group.args[0]) if group else (1, "")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=_turn)
    for item in items:
        if brief := item.get_closest_marker("brief"):
            own_name = item.name.replace(brief.kwargs["engine"], "")
            if not any(word in own_name for word in brief.args):
                item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulated") and not EMULATED:
        pytest.skip("needs the emulated NPU")


def on_another_rank():
    """It has more requests than the first rank and then fewer, a long prompt, and idle steps."""
    early = [Request(prompt(3 + i, seed=7), 3 + 2 * i) for i in range(4)]
    return [*early, Request(prompt(70, seed=7), 6, arrives_at=13)]


class Bench:
    """A running engine, and the reference for its models. Leaving it gives it back to the pool."""

    def __init__(self, setup, pair, pool):
        self.setup, self.reference = setup, setup.reference(*pair)
        self.engine = Engine(setup, *pair)
        self._pool, self._prefill_node = pool, None

    def generate(self, requests, **options):
        """Prompts that a decode node is to load go through a prefill node first."""
        if remote := [Request(request.prompt, 1) for request in requests if request.load]:
            own = {"role": "producer", "mode": "NONE", "forced_length": 0, "without_fix": ""}
            self._prefill_node = self._prefill_node or self._pool.take(replace(self.setup, **own))
            self._prefill_node.generate(remote)
        return self.engine.generate(requests, **options)

    def run_exactly(self, requests, **options):
        """Generates, and holds the run to the reference."""
        if self.setup.dp > 1:
            options.setdefault("beside", on_another_rank())
        run = self.generate(requests, **options)
        for other in run.beside:
            assert_exact(other, self.reference, self.setup)
        run.accepted_counts = assert_exact(run, self.reference, self.setup)
        return run

    @contextmanager
    def sabotaged(self, *fault):
        self.engine.call("sabotage", *fault)
        try:
            yield
        finally:
            if not self.engine.has_failed:  # else a rank may be waiting for one that has stopped
                self.engine.call("repair")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self._prefill_node:
            self._pool.give_back(self._prefill_node)
            self._prefill_node = None
        self._pool.give_back(self)


class Pool:
    """Starting an engine costs more than most tests do, so sound ones are used again."""

    def __init__(self, tiny_pair):
        self._tiny_pair, self._idle = tiny_pair, []

    def take(self, setup):
        for bench in self._idle:
            if bench.setup == setup:
                self._idle.remove(bench)
                return bench
        return Bench(setup, self._tiny_pair(setup), self)

    def give_back(self, bench):
        if bench.engine.has_failed or bench.setup.without_fix:
            bench.engine.close()
            return
        self._idle.append(bench)
        self.shrink_to(IDLE_ENGINES)

    def shrink_to(self, count):
        while len(self._idle) > count:
            self._idle.pop(0).engine.close()


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    built = {}

    def pair(setup):
        if setup.checkpoint not in built:
            built[setup.checkpoint] = setup.build(tmp_path_factory.mktemp("pair"))
        return built[setup.checkpoint]

    return pair


@pytest.fixture(scope="session")
def open_bench(tiny_pair):
    pool = Pool(tiny_pair)
    yield pool.take
    pool.shrink_to(0)


@pytest.fixture(scope="session")
def plain(open_bench):
    """For a set-up, the same models on one rank, with neither speculation nor the plugin."""
    with ExitStack() as running:

        @functools.cache
        def start(grammars):
            setup = Setup(k=0, plugin=False, mode="NONE", grammars=grammars)
            return running.enter_context(open_bench(setup))

        yield lambda setup: start(setup.grammars)
