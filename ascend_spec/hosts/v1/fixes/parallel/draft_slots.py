"""The runner computes slots for the stock drafter in the buffer that holds the target's.

Under async scheduling it does so last, so the target writes its KV to the wrong slots. Our kernel
derives the drafter's slots, so the computation is dropped.
"""

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.block_table:BlockTable.compute_slot_mapping_draft",)

is_needed = traits.splits_context


def apply_to_runner(runner: Runner) -> None:
    runner.input_batch.block_table.compute_slot_mapping_draft = lambda *unused: None
