"""Reads the runner's state. Nothing here writes to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascend_spec.core.step import FROM_SAMPLER, StepPlan
from ascend_spec.core.verdict import StoredOutcome
from ascend_spec.hosts.v2.host_types import Batch, Runner


def step_plan(batch: Batch) -> StepPlan:
    """Of the whole batch, even where its rows are split among ranks."""
    scheduled, none = batch.num_scheduled_tokens, np.zeros(batch.num_reqs, dtype=np.int32)
    lengths, drafts = batch.seq_lens_np[: batch.num_reqs], batch.num_draft_tokens_per_req
    drafts = none if drafts is None else drafts
    return StepPlan(
        computed=lengths - scheduled,
        scheduled=scheduled,
        drafts=drafts,
        # Only the device has a prompt's next token, so any id stands for it here.
        known_next=np.where(lengths - drafts < batch.prefill_len_np, 0, FROM_SAMPLER),
        half_rows=none,
        slots=batch.idx_mapping_np,
    )


def stored_outcome(runner: Runner) -> StoredOutcome:
    states = runner.req_states
    return StoredOutcome(
        lengths=runner.input_buffers.seq_lens,
        kept=states.num_computed_tokens.gpu,
        last_ids=states.last_sampled_tokens[:, 0],
        prompt_ids=states.next_prefill_tokens[0],
    )


def await_valid_counts(runner: Runner, plan: StepPlan) -> np.ndarray:
    """The tokens that each request gained. The runner is fetching them, for its next step."""
    runner.num_computed_tokens_event.synchronize()
    rejected = plan.lengths - runner.num_computed_tokens_cpu.numpy()[plan.slots]
    return plan.drafts + 1 - rejected


@dataclass(frozen=True)
class RunnerStates:
    """The target's states. Under PCP they are those of this rank's rows."""

    layers: Sequence[Tensor]  # each [rows and padding, hidden size], to be joined side by side
    rows: int

    def stage(self, staged: Tensor) -> None:
        torch.cat([layer[: self.rows] for layer in self.layers], dim=-1, out=staged[: self.rows])

    def own_rows(self) -> Tensor:
        layers = [layer[: self.rows] for layer in self.layers]
        return torch.cat(layers, dim=-1) if len(layers) > 1 else layers[0]
