"""A prompt chunk of K + 1 tokens has the shape of a decode, and so replays the decode graph.

The sharded backend treats it as a prefill, and builds none of what that graph's update reads.
The drafter takes the runner's verdict, so this one rule serves both.
"""

import numpy as np
from vllm_ascend.utils import is_pd_decode_recompute_scheduler_enabled

from ascend_spec.hosts.v1.fixes.seams import keep_out_of_decode_graphs
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._determine_batch_execution_and_padding",
)


def apply_to_runner(runner: Runner) -> None:
    # A decode node recomputes the last token of a prompt that it was handed, and pads that row
    # to a decode's length on purpose: one row out of the graph slows all data-parallel ranks.
    may_be_left = 1 if is_pd_decode_recompute_scheduler_enabled(runner.vllm_config) else 0

    def any_in_prompt() -> bool:
        batch = runner.input_batch
        left = (batch.num_prompt_tokens - batch.num_computed_tokens_cpu)[: batch.num_reqs]
        return bool(np.any(left > may_be_left))

    keep_out_of_decode_graphs(runner, any_in_prompt)
