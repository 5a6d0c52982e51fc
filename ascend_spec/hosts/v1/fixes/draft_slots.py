"""The runner computes slots for the stock drafter in the buffer that holds the target's.

Under async scheduling it does so last, so the target writes its KV to the wrong slots. Our kernel
derives the drafter's slots, so the computation is dropped.
"""

from typing import Any


def apply_to_runner(runner: Any) -> None:
    runner.input_batch.block_table.compute_slot_mapping_draft = lambda *unused: None
