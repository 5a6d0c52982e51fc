"""A launch as far as its config, in a child process."""

import sys

from tests.harness.engine import run_in_child, take_environment


def create_config(arguments):
    from vllm import EngineArgs

    EngineArgs(**arguments).create_engine_config()


def _decide(arguments, environment, packages):
    take_environment(environment)
    sys.path += packages
    from vllm import EngineArgs

    from ascend_spec.hosts.common import who_drafts

    return who_drafts.decide(EngineArgs(**arguments).create_engine_config())


def decide(arguments, environment=(), packages=()):
    return run_in_child(_decide, arguments, dict(environment), list(map(str, packages)))


def assert_left_to_the_host(arguments, *causes, **surroundings):
    decision = decide(arguments, **surroundings)
    assert (decision.drafter, decision.is_tested) == ("host", False), decision
    assert [cause for cause in causes if cause not in str(decision)] == [], decision


def changed(arguments, change):
    """Each of its dicts is merged, and any other value replaced."""
    merged = {
        k: arguments[k] | v for k, v in change.items() if isinstance(v, dict) and k in arguments
    }
    return arguments | change | merged


def refusal(arguments):
    try:
        create_config(arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""
