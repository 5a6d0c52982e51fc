"""The flags that this host's adapter refuses.

Each module here has `rules(config)`, for one topic.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common.refusals import Rule, check_rules

# Speculative options that we do not honour, and that the host would mostly ignore.
ONLY_VALUES = {
    "disable_padded_drafter_batch": False,
    "parallel_drafting": False,
    "use_local_argmax_reduction": False,
    "draft_sample_method": "greedy",
    "attention_backend": None,
    "moe_backend": None,
}


def check_setup(config: VllmConfig) -> None:
    check_rules(config, _rules)


def _rules(config: VllmConfig) -> Iterator[Rule]:
    for module in pkgutil.iter_modules(__path__):
        yield from importlib.import_module(f"{__name__}.{module.name}").rules(config)
