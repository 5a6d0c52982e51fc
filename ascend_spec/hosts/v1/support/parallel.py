"""Parallelism, other than that of the context."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common.support import Rule

_INT32 = 2**31


def limits(config: VllmConfig) -> Iterator[Rule]:
    parallel, scheduler = config.parallel_config, config.scheduler_config
    yield (  # the ranks exchange both in one number
        parallel.data_parallel_size > 1
        and (scheduler.max_num_batched_tokens + 1) * (scheduler.max_num_seqs + 1) > _INT32,
        "data parallelism with --max-num-batched-tokens times --max-num-seqs past 2**31",
    )
    if config.speculative_config.draft_tensor_parallel_size != parallel.tensor_parallel_size:
        yield from _whole_draft_rules(config)


def _whole_draft_rules(config: VllmConfig) -> Iterator[Rule]:
    from vllm_ascend.ascend_config import get_ascend_config
    from vllm_ascend.utils import enable_sp

    needs_the_targets_group = {
        "an MTP draft": config.speculative_config.method == "mtp",
        "decode context parallelism": config.parallel_config.decode_context_parallel_size > 1,
        "FlashComm": enable_sp(config),
        "lm-head TP": get_ascend_config().finegrained_tp_config.lmhead_tensor_parallel_size,
    }
    for name, applies in needs_the_targets_group.items():
        yield applies, f"draft_tensor_parallel_size=1 with {name}"
