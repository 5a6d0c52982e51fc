"""The runner zeroes the positions of all rows past the batch's token count, as padding.

A split gives a chunk of one token two rows, so with several of those, real rows lie there.
"""

from collections.abc import Callable
from typing import Any

from ascend_spec.hosts.v1.fixes.seams import around


def apply_to_runner(runner: Any) -> None:
    def keep_real_rows(stock: Callable[..., Any], step: Any, *arguments: Any) -> Any:
        tokens = step.total_num_scheduled_tokens
        rows = int(runner.query_start_loc.np[runner.input_batch.num_reqs])
        if rows <= tokens:
            return stock(step, *arguments)
        kept, inputs = runner.positions[tokens:rows].clone(), stock(step, *arguments)
        runner.positions[tokens:rows] = kept
        return inputs

    around(runner, "_preprocess", keep_real_rows)
