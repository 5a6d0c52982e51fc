"""A preempted request recomputes its output in chunks, and one of K + 1 tokens looks like a decode.

It lies past the prompt, so the batch replays the decode graph. But the recurrent layers take it for
a prefill, and that graph then reads the state slots of an earlier batch.
"""

from itertools import compress

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.fixes.seams import keep_out_of_decode_graphs
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._determine_batch_execution_and_padding",
)

is_needed = traits.rolls_states_back


def apply_to_runner(runner: Runner) -> None:
    def any_recomputes() -> bool:
        batch = runner.input_batch
        past_prompt = (batch.num_computed_tokens_cpu >= batch.num_prompt_tokens)[: batch.num_reqs]
        return not all(compress(batch.spec_token_ids, past_prompt))

    keep_out_of_decode_graphs(runner, any_recomputes)
