"""The families of draft that the plugin knows. A family is one module here, which sets `FAMILY`."""

import functools
import importlib
import pkgutil
import re

from ascend_spec.checkpoint import rules
from ascend_spec.checkpoint.blocks import BlockConfig
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.families._base import Family

_LEFT_TO_THE_HOST = (
    "ascend-spec's drafter does not take {}. The host's own loop will draft if it can, and the "
    "pair is not checked."
)
_NO_EAGLE = (
    "This is no EAGLE draft: it has nothing that takes the target's states. For an ordinary "
    'model, use "method": "draft_model".'
)


@functools.cache
def known() -> list[type[Family]]:
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
    return [importlib.import_module(f"{__name__}.{name}").FAMILY for name in names]


def methods() -> list[str]:
    return sorted({family.method for family in known()})


def find(method: str, config: DraftConfig) -> type[Family] | None:
    return next((each for each in _matching(config) if each.method == method), None)


def format_of(method: str, config: DraftConfig) -> str:
    if (family := find(method, config)) and family.drafts_blocks:
        return BlockConfig(config, method).format
    return config.format if method == "eagle3" else method


def unknown_parts(method: str, pair: Pair) -> list[str]:
    """What keeps a pair from our drafter and our rules. The host may well serve it."""
    family = find(method, pair.config)
    if family is None and not _matching(pair.config):
        return [f"a draft whose architecture is {pair.config.get('architectures', [])}"]
    slides = pair.config.slides and not (family and family.drafts_blocks)
    own = family.unknown_parts(pair) if family else ()
    return [*rules.unknown_kinds(pair), *["a draft with sliding-window attention"] * slides, *own]


def findings(method: str, pair: Pair) -> list[Finding]:
    """The verdict on a pair, for the launch and for `ascend-spec check` alike."""
    if pair.tensors and not any(re.search(r"\bfc\.|hidden_norm", name) for name in pair.tensors):
        return [Finding("fatal", "method", _NO_EAGLE)]
    if parts := unknown_parts(method, pair):
        return [Finding("warning", "support", _LEFT_TO_THE_HOST.format(part)) for part in parts]
    if (family := find(method, pair.config)) is None:
        found = f"The draft's architecture is {pair.config.get('architectures')}"
        advice = f'use "method": "{_matching(pair.config)[0].method}"'
        return [Finding("fatal", "method", f"{found}: {advice}.")]
    if malformed := list(rules.well_formed(pair, family.sizes)):
        return malformed
    own_table = () if family.is_part_of_target else rules.rotary_table(pair)
    return [*family.findings(pair), *own_table]


def _matching(config: DraftConfig) -> list[type[Family]]:
    names = config.get("architectures", [])
    return [family for family in known() if any(name in names for name in family.architectures)]
