"""A prompt of one token that joins running requests is padded with K absent drafts.

With no context it runs as a prompt, so recurrent states take in the padding and cannot roll back.
"""

from collections.abc import Callable

from vllm.config import VllmConfig
from vllm.v1.core.sched.output import SchedulerOutput

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Scheduler

RELIES_ON = ("vllm.v1.core.sched.scheduler:Scheduler._update_after_schedule",)


def is_needed(config: VllmConfig) -> bool:
    return traits.recurs(config.model_config) and traits.speculates(config)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    around(scheduler, "_update_after_schedule", _drop_the_padding)


def _drop_the_padding(stock: Callable[[SchedulerOutput], None], step: SchedulerOutput) -> None:
    for new in step.scheduled_new_reqs:
        if not new.num_computed_tokens:
            padding = len(step.scheduled_spec_decode_tokens.pop(new.req_id, ()))
            step.num_scheduled_tokens[new.req_id] -= padding
            step.total_num_scheduled_tokens -= padding
    stock(step)
