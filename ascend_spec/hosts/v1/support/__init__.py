"""What our drafter leaves to this host's loop, and what is refused. See common/support.py.

Each module here has `limits(config)`, `refusals(config)` or both, for one topic.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.config import Options
from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.support import BLOCKS, Rule, shared_limits, too_many_drafts
from ascend_spec.hosts.v1.verifier.refusals import we_verify

ONLY_VALUES = {
    "disable_padded_drafter_batch": False,
    "parallel_drafting": False,
    "use_local_argmax_reduction": False,
    "attention_backend": None,
    "moe_backend": None,
}
EXACT_IN_THE_HOSTS_LOOP = ()  # limits


def chip() -> str:
    from vllm_ascend.utils import get_ascend_device_type

    return get_ascend_device_type().name.strip("_")


def limits(config: VllmConfig) -> Iterator[Rule]:
    if traits.drafts_blocks(config):
        yield True, BLOCKS
        return
    yield from shared_limits(config, ONLY_VALUES)
    yield config.parallel_config.pipeline_parallel_size > 1, "--pipeline-parallel-size above 1"
    yield from _of_all_topics("limits", config)


def refusals(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    """Most are known of the A2 and A3 alone. Other chips have other ops."""
    has_kernels, options = chip() in ("A2", "A3"), Options.parse(config.additional_config)
    yield (
        options.sampling_kernel and not (has_kernels and we_verify(config)),
        "the option sampling_kernel here, since it needs an A2 or A3 and ascend-spec's verifier",
    )
    yield (
        traits.drafts_blocks(config) and options.wait_for_lengths is False,
        'the option "wait_for_lengths": false with a block draft, which needs vllm-ascend 0.35',
    )
    if not has_kernels:
        return
    spec = config.speculative_config
    yield too_many_drafts(config)
    yield (  # see the fix draft_slots
        limits and traits.splits_context(config) and spec.use_eagle(),
        "context parallelism with the host's own drafter, which garbles the output. It would "
        f"draft because ascend-spec's does not take {'; '.join(limits)}",
    )
    yield from _of_all_topics("refusals", config)


def _of_all_topics(kind: str, config: VllmConfig) -> Iterator[Rule]:
    for module in pkgutil.iter_modules(__path__):
        if rules := getattr(importlib.import_module(f"{__name__}.{module.name}"), kind, None):
            yield from rules(config)
