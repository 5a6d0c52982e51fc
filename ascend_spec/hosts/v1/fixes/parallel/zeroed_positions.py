"""The runner zeroes the positions of all rows past the batch's token count, as padding.

A split gives a chunk of one token two rows, so with several of those, real rows lie there.
"""

from collections.abc import Callable

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep

RELIES_ON = ("vllm_ascend.worker.model_runner_v1:NPUModelRunner._preprocess",)

is_needed = traits.splits_prompts


def apply_to_runner(runner: Runner) -> None:
    def keep_real_rows(
        stock: Callable[..., object], step: ScheduledStep, *arguments: object
    ) -> object:
        tokens = step.total_num_scheduled_tokens
        rows = int(runner.query_start_loc.np[runner.input_batch.num_reqs])
        if rows <= tokens:
            return stock(step, *arguments)
        kept, inputs = runner.positions[tokens:rows].clone(), stock(step, *arguments)
        runner.positions[tokens:rows] = kept
        return inputs

    around(runner, "_preprocess", keep_real_rows)
