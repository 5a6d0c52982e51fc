"""A DFlash graph stores keys for its padding rows too, in the slots of an earlier step.

They overwrite newer keys of the request that had that row, and later blocks are drafted wrongly.
"""

from collections.abc import Callable
from typing import Any

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

_PROPOSER = "vllm_ascend.spec_decode.dflash_proposer:AscendDflashProposer"
RELIES_ON = (f"{_PROPOSER}.set_inputs_first_pass", f"{_PROPOSER}.build_model_inputs_first_pass")
WITHOUT_IT = "DFlash loses some acceptance in a batch that is smaller than its graph."
is_needed = traits.drafts_blocks


def apply_to_runner(runner: Runner) -> None:
    if (drafter := runner.drafter) is None:  # on an earlier stage of a pipeline
        return

    def clear_the_padding(stock: Callable[..., Any], *args: object, **step: object) -> object:
        block_rows, *_ = inputs = stock(*args, **step)
        drafter._context_slot_mapping_buffer[drafter._dflash_num_context :].fill_(-1)
        drafter._slot_mapping_buffer[block_rows:].fill_(-1)
        return inputs

    around(drafter, "set_inputs_first_pass", clear_the_padding)
