"""Prompt logprobs are read from the states gathered from all ranks, at this rank's own offsets.

Every request but the batch's first gets another request's values.
"""

from collections.abc import Callable

from torch import Tensor

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._bookkeeping_sync",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner._get_prompt_logprobs_dict",
)

is_needed = traits.splits_prompts


def apply_to_runner(runner: Runner) -> None:
    gathered: list[object] = []

    def keep_all_rows(stock: Callable[..., object], *arguments: object) -> object:
        _, _, _, states, _, _ = arguments
        gathered.append(states)  # the stock method cuts them to the batch's unpadded length
        try:
            return stock(*arguments)
        finally:
            gathered.clear()

    def at_gathered_offsets(
        stock: Callable[..., object], _: Tensor, scheduled: dict[str, int]
    ) -> object:
        offsets = runner.query_start_loc.np
        offsets *= runner.pcp_size  # a request spans that many times its local rows
        try:
            return stock(gathered[0], scheduled)
        finally:
            offsets //= runner.pcp_size

    around(runner, "_bookkeeping_sync", keep_all_rows)
    around(runner, "_get_prompt_logprobs_dict", at_gathered_offsets)
