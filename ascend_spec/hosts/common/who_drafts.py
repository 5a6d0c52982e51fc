"""The one choice of who drafts: our drafter, the host's own loop, or nobody.

It is made from the config, before weights load. The launch, `check` and the fixes all ask here.
"""

from collections.abc import Iterator
from itertools import chain

from vllm.config import VllmConfig

from ascend_spec.config import ON_BY_DEFAULT, Options, UnsupportedSetup
from ascend_spec.hosts.common import adapter, defaults, pair, tested, traits
from ascend_spec.hosts.common.decision import Decision
from ascend_spec.hosts.common.support import Rule, causes, shared_refusals

_CHIPS_OF_OUR_KERNELS = ("A2", "A3")


def decide(config: VllmConfig) -> Decision:
    """Raises UnsupportedSetup for a launch that is known to go wrong, or has an option in vain."""
    limits, support = _limits(config), adapter.load("support")
    is_ours = config.speculative_config is not None and not limits
    rules = chain(
        shared_refusals(config), support.refusals(config, limits), defaults.refusals(config, limits)
    )
    if refused := causes(chain(rules, () if is_ours else _options_in_vain(config, limits))):
        raise UnsupportedSetup(
            "ascend-spec does not support:\n"
            + "".join(f"  - {cause}\n" for cause in refused)
            + "Change that, or switch the plugin off."
        )
    positions = config.num_speculative_tokens
    off = {name: defaults.why_off(name, config, limits) for name in ON_BY_DEFAULT}
    is_exact = positions > 0 and set(limits) <= set(support.EXACT_IN_THE_HOSTS_LOOP)
    return Decision(positions, tuple(limits), is_exact, is_exact and tested.covers(config), off)


def we_do(config: VllmConfig) -> bool:
    return config.speculative_config is not None and not _limits(config)


def has(option: str, config: VllmConfig) -> bool:
    """One of those that are on by default."""
    return not defaults.why_off(option, config, _limits(config))


def _limits(config: VllmConfig) -> list[str]:
    """Each step may count on those before it."""
    if config.speculative_config is None:
        return []
    support = adapter.load("support")
    if (chip := support.chip()) not in _CHIPS_OF_OUR_KERNELS:
        return [f"the {chip} chip"]
    return pair.unknown_parts(config) or causes(support.limits(config))


def _options_in_vain(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    options = Options.parse(config.additional_config)
    names = ["draft_window", "audit", "wait_for_lengths"]
    why = f"it needs ascend-spec's drafter, which does not take {'; '.join(limits)}"
    if config.speculative_config is None:
        why, names = "there is no speculative config", [*names, *ON_BY_DEFAULT]
    elif traits.drafts_blocks(config):  # the host's loop waits for those
        names.remove("wait_for_lengths")
    for name in names:
        yield getattr(options, name), f"the option {name} here, since {why}"
