"""A cache reset throws away the step in flight, which may be the one that ended a prompt.

That step carries the prompt's logprobs, and the worker sends them only once. The scheduler dies on
finding them with no token. Here they wait for the request's next token.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from vllm.v1.outputs import LogprobsTensors, ModelRunnerOutput
from vllm.v1.request import Request

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import ScheduledStep, Scheduler

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler.update_from_output",
    "vllm_ascend.core.recompute_scheduler:RecomputeScheduler.update_from_output",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner._get_prompt_logprobs_dict",
)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    held: WeakKeyDictionary[Request, LogprobsTensors] = WeakKeyDictionary()

    def with_a_token(
        stock: Callable[..., object], step: ScheduledStep, results: ModelRunnerOutput
    ) -> object:
        finished_prompts = results.prompt_logprobs_dict
        for name in list(finished_prompts):
            if (request := scheduler.requests.get(name)) is not None:
                held[request] = finished_prompts.pop(name)  # type: ignore[assignment]
        for request in list(held):
            if request.request_id in step.num_scheduled_tokens and _gains(request, results):
                finished_prompts[request.request_id] = held.pop(request)
        return stock(step, results)

    around(scheduler, "update_from_output", with_a_token)


def _gains(request: Request, results: ModelRunnerOutput) -> bool:
    if request.async_tokens_to_discard or not results.sampled_token_ids:
        return False
    return bool(results.sampled_token_ids[results.req_id_to_index[request.request_id]])
