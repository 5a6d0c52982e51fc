"""The `acceptance_gate` fixture, for users' own test suites."""

import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--update-acceptance",
        action="store_true",
        help="write the baselines of acceptance_gate, and compare nothing",
    )


@pytest.fixture
def acceptance_gate(request: pytest.FixtureRequest) -> Callable[..., dict[str, Any]]:
    """Runs `ascend-spec accept`, fails the test unless it holds, and returns its JSON.

    A keyword is a flag: `max_tokens=64` is `--max-tokens 64`. Other arguments pass as they are.
    """

    def gate(*flags: object, **options: object) -> dict[str, Any]:
        options.setdefault("update", request.config.getoption("update_acceptance"))
        command = [sys.executable, "-m", "ascend_spec", "accept", "--json", *map(str, flags)]
        for name, value in options.items():
            flag = "-k" if name == "k" else "--" + name.replace("_", "-")
            if value is not False and value is not None:
                text = json.dumps(value) if isinstance(value, dict) else str(value)
                command += [flag] if value is True else [flag, text]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            pytest.fail(result.stdout or result.stderr[-4000:], pytrace=False)
        return json.loads(result.stdout)

    return gate
