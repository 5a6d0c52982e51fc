"""The user's own vLLM flags come before the tools' defaults."""

import pytest

from ascend_spec.observe.runs import Launch
from tests.harness.engine import Setup, run_in_child


def capture_sizes(launch):
    from ascend_spec.observe.arguments import engine_arguments

    config = engine_arguments(launch).create_engine_config()
    return config.compilation_config.cudagraph_capture_sizes


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ([], [4]),
        (["--cudagraph-capture-sizes", "8"], [8]),
        (["--compilation-config", '{"cudagraph_capture_sizes": [8, 12]}'], [8, 12]),
    ],
)
def test_capture_sizes(tiny_pair, flags, sizes):
    target, draft = map(str, tiny_pair(Setup()))
    own = {"flags": flags, "defaults": {"cudagraph_capture_sizes": [4]}}
    launch = Launch(model=target, draft=draft, method="eagle3", positions=3, **own)
    assert run_in_child(capture_sizes, launch) == sizes
