"""The host ignores `max_model_len` in the speculative config, past which no draft should be offered.

Here a request whose drafts would reach past it decodes one token a step. The others keep theirs.
"""

from collections.abc import Callable

from vllm.config import VllmConfig
from vllm.v1.core.sched.scheduler import Scheduler

from ascend_spec.hosts.common.wrapping import around

RELIES_ON = ("vllm.v1.core.sched.scheduler:Scheduler.schedule",)


def is_needed(config: VllmConfig) -> bool:
    return getattr(config.speculative_config, "max_model_len", None) is not None


def apply_to_scheduler(scheduler: Scheduler) -> None:
    limit = scheduler.vllm_config.speculative_config.max_model_len

    def within_the_limit(stock: Callable[..., object], *args: object, **kwargs: object) -> object:
        for request in scheduler.running:
            if request.num_tokens_with_spec + request.num_output_placeholders > limit:  # type: ignore[operator]
                request.spec_token_ids = []
        return stock(*args, **kwargs)

    around(scheduler, "schedule", within_the_limit)
