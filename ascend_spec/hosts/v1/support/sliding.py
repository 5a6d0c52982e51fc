"""Targets with sliding-window attention."""

from collections.abc import Iterator

from vllm.config import VllmConfig
from vllm.logger import logger

from ascend_spec.hosts.common import pair
from ascend_spec.hosts.common.support import Rule


def keep_the_draft_in_one_group(config: VllmConfig) -> None:
    """For a launch that leaves the choice to us."""
    if _may_lie_in_several_groups(config):
        config.scheduler_config.disable_hybrid_kv_cache_manager = True
        logger.warning(
            "The hybrid KV cache manager is off, so that the draft's layers lie in one KV cache "
            "group. The target's sliding layers then keep all their keys."
        )


def refusals(config: VllmConfig) -> Iterator[Rule]:
    yield (  # the stock class asserts that there is one, in validate_same_kv_cache_group
        _may_lie_in_several_groups(config),
        "--no-disable-hybrid-kv-cache-manager with a draft of several layers for a sliding-window "
        "target, as vLLM may put them in different KV cache groups: leave it out",
    )


def _may_lie_in_several_groups(config: VllmConfig) -> bool:
    return bool(
        config.model_config.get_sliding_window()
        and not config.scheduler_config.disable_hybrid_kv_cache_manager
        and pair.is_known(config)
        and config.speculative_config.draft_model_config.get_total_num_hidden_layers() > 1
    )
