"""A request that joins running ones with one token to compute is padded with K absent drafts.

The worker takes those rows for part of the prompt, and returns K prompt logprobs too many.
"""

from collections.abc import Callable

from vllm.v1.outputs import LogprobsTensors

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Runner

RELIES_ON = (
    "vllm.v1.worker.gpu.sample.prompt_logprob:PromptLogprobsWorker.compute_prompt_logprobs",
)

ByRequest = dict[str, LogprobsTensors]


def apply_to_runner(runner: Runner) -> None:
    worker, requests = runner.prompt_logprobs_worker, runner.req_states
    if worker is None:  # on an earlier stage of a pipeline, or for a model that generates nothing
        return

    def of_prompts_alone(stock: Callable[..., ByRequest], *step: object) -> ByRequest:
        trimmed = {}
        for name, found in stock(*step).items():
            slot = requests.req_id_to_index[name]
            # The first token has no logprob.
            rows = int(requests.prompt_len.np[slot] - 1 - worker.prompt_logprob_start[slot])
            if rows > 0:
                trimmed[name] = LogprobsTensors(*(column[:rows] for column in found[:3]))  # type: ignore[arg-type]
        return trimmed

    around(worker, "compute_prompt_logprobs", of_prompts_alone)
