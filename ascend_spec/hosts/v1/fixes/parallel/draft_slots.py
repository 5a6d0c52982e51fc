"""The runner computes slots for the stock drafter in the buffer that holds the target's.

Under async scheduling it does so last, so the target writes its KV to the wrong slots. Our kernel
derives the drafter's slots, so the computation is dropped.
"""

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits, who_drafts
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.block_table:BlockTable.compute_slot_mapping_draft",)


def is_needed(config: VllmConfig) -> bool:
    return traits.splits_context(config) and who_drafts.we_do(config)


def apply_to_runner(runner: Runner) -> None:
    runner.input_batch.block_table.compute_slot_mapping_draft = lambda *unused: None
