"""With --enable-prompt-embeds, the runner embeds only the rows that it has marked as token ids.

Under async scheduling it marks one more in each step, however many tokens the request has gained.
So after an accepted draft the target reads an earlier step's embeddings, and the output is wrong.
"""

from collections.abc import Callable

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = ("vllm_ascend.worker.model_runner_v1:NPUModelRunner._prepare_inputs",)


def is_needed(config: VllmConfig) -> bool:
    return config.model_config.enable_prompt_embeds and traits.speculates(config)


def apply_to_runner(runner: Runner) -> None:
    def mark_all_past_the_prompt(stock: Callable[..., object], *step: object) -> object:
        batch = runner.input_batch
        for row, length in enumerate(batch.num_prompt_tokens[: batch.num_reqs]):
            batch.is_token_ids[row, length:] = True
        return stock(*step)

    around(runner, "_prepare_inputs", mark_all_past_the_prompt)
