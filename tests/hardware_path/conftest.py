import os
from unittest import mock

import pytest

from ascend_spec.emulator import launcher
from tests.harness.engine import Setup

_SET_BY_THE_TESTS = ("OMP_NUM_THREADS", "VLLM_ENABLE_V1_MULTIPROCESSING")


@pytest.fixture
def like_hardware():
    """What this test starts has a user's plain environment, under --like-hardware."""
    plain = {name: value for name, value in os.environ.items() if name not in _SET_BY_THE_TESTS}
    env = launcher.environment(plain, launcher.DEFAULT_MEMORY_GIB, like_hardware=True)
    with mock.patch.dict(os.environ, env, clear=True):
        yield


@pytest.fixture
def pair(tiny_pair):
    return lambda **recipe: tiny_pair(Setup(pcp=2, **recipe))
