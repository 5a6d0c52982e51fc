"""The options that are on wherever they can apply: `lookup` and `adaptive`.

An adapter's module `obstacles` has two kinds of rule for each. With a *conflict* the option cannot
work, and asking for it is refused. With a *doubt* it is off unless it is asked for.
"""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.config import ON_BY_DEFAULT, Options
from ascend_spec.hosts.common import adapter
from ascend_spec.hosts.common.support import Rule, causes


def why_off(name: str, config: VllmConfig, limits: list[str]) -> tuple[str, ...]:
    """Empty if that option is on."""
    given, obstacles = _given(name, config), adapter.load("obstacles")
    if config.speculative_config is None:
        return ("a launch with no speculative config",)
    if given is not None:
        return () if given else (f'the option "{name}": false',)
    found = causes(obstacles.CONFLICTS[name](config, limits))
    return tuple(found or causes(obstacles.DOUBTS[name](config, limits)))


def refusals(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    for name in ON_BY_DEFAULT:
        if config.speculative_config and _given(name, config):
            for cause in causes(adapter.load("obstacles").CONFLICTS[name](config, limits)):
                yield True, f"the option {name} with {cause}: leave the option out"


def shared_doubts(config: VllmConfig) -> Iterator[Rule]:
    method = config.speculative_config.rejection_sample_method
    yield method in ("synthetic", "fly"), f"rejection_sample_method={method!r}"


def _given(name: str, config: VllmConfig) -> bool | None:
    return getattr(Options.parse(config.additional_config), name)
