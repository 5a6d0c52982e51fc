"""A preempted request recomputes its output in chunks, and one of K + 1 tokens looks like a decode.

It lies past the prompt, so the batch replays the decode graph. But the recurrent layers take it for
a prefill, and that graph then reads the state slots of an earlier batch.
"""

from collections.abc import Callable
from itertools import compress

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.hybrid._states import has_states
from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._determine_batch_execution_and_padding": "a4c5a4eb",
}

is_needed = has_states


def apply_to_runner(runner: Runner) -> None:
    def any_recomputes() -> bool:
        batch = runner.input_batch
        past_prompt = (batch.num_computed_tokens_cpu >= batch.num_prompt_tokens)[: batch.num_reqs]
        return not all(compress(batch.spec_token_ids, past_prompt))

    def choose_graph(stock: Callable[..., object], **batch: object) -> object:
        is_dummy = batch.get("force_uniform_decode") is not None  # the batch's rows are stale
        if not is_dummy and any_recomputes():
            batch["force_uniform_decode"] = False
        return stock(**batch)

    around(runner, "_determine_batch_execution_and_padding", choose_graph)
