"""A DFlash graph stores context keys for its padding rows too, in the slots of an earlier step.

That step's states then overwrite newer keys, and later blocks are drafted wrongly.
"""

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import then
from ascend_spec.hosts.v1.host_types import Runner

_PROPOSER = "vllm_ascend.spec_decode.dflash_proposer:AscendDflashProposer"
RELIES_ON = (f"{_PROPOSER}.set_inputs_first_pass", f"{_PROPOSER}.build_model_inputs_first_pass")
WITHOUT_IT = "DFlash loses some acceptance in a batch that is smaller than its graph."
is_needed = traits.drafts_blocks


def apply_to_runner(runner: Runner) -> None:
    if (drafter := runner.drafter) is None:  # on an earlier stage of a pipeline
        return

    def clear_the_padding() -> None:
        drafter._context_slot_mapping_buffer[drafter._dflash_num_context :].fill_(-1)

    then(drafter, "set_inputs_first_pass", clear_the_padding)
