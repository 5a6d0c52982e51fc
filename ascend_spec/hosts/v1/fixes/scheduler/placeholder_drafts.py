"""A decode node pads a new request with K absent drafts, so that its first step replays the graph.

After a cache hit that is not an asynchronous load, it schedules those slots without declaring
them, and the worker takes whatever they last held for part of the prompt. A prompt chunk that is
split over ranks has its drafts read from the wrong rows.
"""

from collections.abc import Callable

from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorBase_V1
from vllm.v1.request import Request
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import ScheduledStep, Scheduler
from ascend_spec.hosts.v1.verifier.refusals import we_verify

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler._build_kv_connector_meta",
    "vllm_ascend.core.recompute_scheduler:RecomputeScheduler._build_kv_connector_meta",
)


def is_needed(config: VllmConfig) -> bool:
    """The host's own sampler may accept a draft of -1."""
    return traits.transfers_kv(config) and we_verify(config)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    # The first call that is handed the finished step. A decode node always has a connector.
    def settle_first(
        stock: Callable[..., object], connector: KVConnectorBase_V1, step: ScheduledStep
    ) -> object:
        joining = [new.req_id for new in step.scheduled_new_reqs]
        for name in (*joining, *step.scheduled_cached_reqs.resumed_req_ids):
            _settle_padding(scheduler.requests[name], step)
        return stock(connector, step)

    around(scheduler, "_build_kv_connector_meta", settle_first)


def _settle_padding(request: Request, step: ScheduledStep) -> None:
    """Declares the padding of a row with one token left. No other row gains a graph by it."""
    name, left = request.request_id, request.num_tokens - request.num_computed_tokens
    padding = step.num_scheduled_tokens[name] - left
    if padding <= 0:
        return
    if left == 1 and request.num_computed_tokens:
        step.scheduled_spec_decode_tokens[name] = [PLACEHOLDER_TOKEN_ID] * padding
    else:
        step.scheduled_spec_decode_tokens.pop(name, None)
        step.num_scheduled_tokens[name] -= padding
        step.total_num_scheduled_tokens -= padding
