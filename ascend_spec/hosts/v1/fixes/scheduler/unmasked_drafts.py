"""Under async scheduling, the worker still holds the drafts that the scheduler has dropped.

The rows after such a draft have no grammar mask, or one for another state. So the masks now say
how many drafts they cover, and the worker rejects the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID
from vllm.v1.spec_decode.metadata import SpecDecodeMetadata

from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.seams import draft_offsets
from ascend_spec.hosts.v1.host_types import ScheduledStep, Scheduler, Worker
from ascend_spec.hosts.v1.verifier.refusals import we_verify

RELIES_ON = (
    "vllm.v1.core.sched.scheduler:Scheduler.get_grammar_bitmask",
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner.sample_tokens",
)

is_needed = we_verify  # the host's own sampler may accept a draft of -1


@dataclass
class CountedMasks(GrammarOutput):
    covered_drafts: dict[str, int]  # by request


def apply_to_scheduler(scheduler: Scheduler) -> None:
    around(scheduler, "get_grammar_bitmask", _count_covered)


def _count_covered(
    stock: Callable[[ScheduledStep], GrammarOutput | None], step: ScheduledStep
) -> CountedMasks | None:
    if (masks := stock(step)) is None:
        return None
    names, drafts = masks.structured_output_request_ids, step.scheduled_spec_decode_tokens
    covered = {name: sum(token >= 0 for token in drafts.get(name, ())) for name in names}
    return CountedMasks(names, masks.grammar_bitmask, covered)


def apply_to_worker(worker: Worker) -> None:
    """Not to the runner, where the verifier takes the masks away."""

    def reject_uncovered(stock: Callable[..., object], masks: CountedMasks | None) -> object:
        runner = worker.model_runner
        state = runner.execute_model_state
        if masks is not None and state is not None and state.spec_decode_metadata is not None:
            _reject(state.spec_decode_metadata, masks.covered_drafts, runner.input_batch.req_ids)
        return stock(masks)

    around(worker, "sample_tokens", reject_uncovered)


def _reject(verified: SpecDecodeMetadata, covered: dict[str, int], names: list[str]) -> None:
    counts = verified.num_draft_tokens
    allowed = [covered.get(name, count) for name, count in zip(names, counts, strict=True)]
    uncovered = draft_offsets(counts) >= np.repeat(allowed, counts)
    if uncovered.any():
        ids = verified.draft_token_ids
        verified.draft_token_ids = ids.masked_fill(
            upload(uncovered, ids.device), PLACEHOLDER_TOKEN_ID
        )
