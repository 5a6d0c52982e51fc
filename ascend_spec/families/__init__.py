"""The families of draft that the plugin runs. A family is one module here, which sets `FAMILY`."""

import functools
import importlib
import pkgutil

from ascend_spec.checkpoint import rules
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.families._base import Family


@functools.cache
def known() -> list[type[Family]]:
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
    return [importlib.import_module(f"{__name__}.{name}").FAMILY for name in names]


def methods() -> list[str]:
    return sorted({family.method for family in known()})


def find(method: str, config: DraftConfig) -> type[Family] | None:
    return next((each for each in _matching(config) if each.method == method), None)


def findings(method: str, pair: Pair) -> list[Finding]:
    """The verdict on a pair, for the launch and for `ascend-spec check` alike."""
    family = find(method, pair.config)
    if malformed := list(rules.well_formed(pair, family.sizes if family else ())):
        return malformed
    found = list(rules.supported_kinds(pair))
    if family is None:
        return [*found, _no_family(method, pair.config)]
    own_table = () if family.is_part_of_target else rules.rotary_table(pair)
    return [*found, *family.findings(pair), *own_table]


def _matching(config: DraftConfig) -> list[type[Family]]:
    names = config.get("architectures", [])
    return [family for family in known() if any(name in names for name in family.architectures)]


def _no_family(method: str, config: DraftConfig) -> Finding:
    found = f"The draft's architecture is {config.get('architectures', [])}"
    if others := _matching(config):
        return Finding("fatal", "method", f'{found}: use "method": "{others[0].method}".')
    taken = [name for each in known() if each.method == method for name in each.architectures]
    advice = "If its layers are those of one of these, write that name in its config.json."
    return Finding("fatal", "architecture", f"{found}, but {method} takes {taken}. {advice}")
