"""Reads the core's plan of a step from the runner's batch."""

import numpy as np

from ascend_spec.core.step import FROM_SAMPLER, StepPlan
from ascend_spec.hosts.v2.host_types import Batch, Runner


def step_plan(batch: Batch) -> StepPlan:
    """Of the whole batch, even where its rows are split among ranks."""
    scheduled, none = batch.num_scheduled_tokens, np.zeros(batch.num_reqs, dtype=np.int32)
    drafts = batch.num_draft_tokens_per_req
    return StepPlan(
        computed=batch.seq_lens_np[: batch.num_reqs] - scheduled,
        scheduled=scheduled,
        drafts=none if drafts is None else drafts,
        known_next=none + FROM_SAMPLER,  # the host's own kernel feeds position 0
        half_rows=none,
    )


def is_mid_prompt(batch: Batch, plan: StepPlan) -> np.ndarray:
    return plan.lengths - plan.drafts < batch.prefill_len_np


def await_valid_counts(runner: Runner, slots: np.ndarray, plan: StepPlan) -> np.ndarray:
    """The tokens that each request gained. The runner is fetching them, for its next step."""
    runner.num_computed_tokens_event.synchronize()
    rejected = plan.lengths - runner.num_computed_tokens_cpu.numpy()[slots]
    return plan.drafts + 1 - rejected
