"""Prompt logprobs are read from the states gathered from all ranks, at this rank's own offsets.

Every request but the batch's first gets another request's values.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ascend_spec.hosts.v1.fixes.seams import around


def apply_to_runner(runner: Any) -> None:
    gathered: list[Tensor] = []

    def keep_all_rows(stock: Callable[..., Any], *arguments: Any) -> Any:
        _, _, _, states, _, _ = arguments
        gathered.append(states)  # the stock method cuts them to the batch's unpadded length
        try:
            return stock(*arguments)
        finally:
            gathered.clear()

    def at_gathered_offsets(stock: Callable[..., Any], _: Tensor, scheduled: Any) -> Any:
        offsets = runner.query_start_loc.np
        offsets *= runner.pcp_size  # a request spans that many times its local rows
        try:
            return stock(gathered[0], scheduled)
        finally:
            offsets //= runner.pcp_size

    around(runner, "_bookkeeping_sync", keep_all_rows)
    around(runner, "_get_prompt_logprobs_dict", at_gathered_offsets)
