"""Run the tests with `ascend-spec emulate -- pytest`, or with plain `pytest` on an NPU."""

import functools
import os

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # engines and their workers share the cores
os.environ["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = "120"
os.environ["VLLM_NO_USAGE_STATS"] = "1"

from ascend_spec.reference.eagle3 import DenseEagle3
from tests.harness.compare import assert_exact
from tests.harness.engine import EMULATED, Engine
from tests.harness.tiny_models import build_pair


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulated") and not EMULATED:
        pytest.skip("needs the emulated NPU")


class Bench:
    """A running engine, and the reference for its models."""

    def __init__(self, setup, pair, reference):
        self.setup, self.reference = setup, reference
        self.engine = Engine(setup, *pair)

    def run_exactly(self, requests, **options):
        """Generates, and holds the run to the reference."""
        run = self.engine.generate(requests, **options)
        run.accepted_counts = assert_exact(run, self.reference, self.setup)
        return run

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.engine.close()


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    @functools.cache
    def pair(family, kv_heads, max_len):
        return build_pair(tmp_path_factory.mktemp(family), family, kv_heads, max_len)

    return lambda setup: pair(setup.family, setup.kv_heads, setup.max_len)


@pytest.fixture(scope="session")
def open_bench(tiny_pair):
    def start(setup):
        pair = tiny_pair(setup)
        return Bench(setup, pair, DenseEagle3(*pair))

    return start
