"""A step's outcome on the device. The drafter and the lookup learn it in no other way."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ascend_spec import ops
from ascend_spec.core.step import PLAN_FIELDS, StepPlan, plan_rows


@dataclass(frozen=True)
class StoredOutcome:
    """Where a runner keeps the outcome itself, at fixed addresses."""

    lengths: Tensor  # [reqs], in the order of the batch: L
    kept: Tensor  # [slots]: E
    last_ids: Tensor  # [slots]: the sampler's last token
    prompt_ids: Tensor  # [slots]: the next token of an unfinished prompt


@dataclass(frozen=True)
class Verdict:
    """In the order of the batch. `accept` or `gather` writes all but the plan."""

    plan: Tensor  # [plan_rows, PLAN_FIELDS]
    next_ids: Tensor  # [reqs]
    rejected: Tensor  # [reqs]
    valid_counts: Tensor  # [reqs]; from `accept`, for the runner
    request_slots: Tensor  # [reqs]; from `gather`, with -1 for padding

    @classmethod
    def for_requests(cls, reqs: int, device: torch.device) -> "Verdict":
        def zeros(*size: int, dtype: torch.dtype = torch.int32) -> Tensor:
            return torch.zeros(size, dtype=dtype, device=device)

        plan, counts = zeros(plan_rows(reqs), PLAN_FIELDS), zeros(reqs, dtype=torch.int64)
        return Verdict(plan, zeros(reqs), zeros(reqs), counts, zeros(reqs))

    @cached_property
    def _views(self) -> dict[int, tuple[Tensor, Tensor, Tensor]]:
        return {}

    def _of_batch(self, reqs: int) -> tuple[Tensor, Tensor, Tensor]:
        """Kept, because making a view costs the CPU about as much as a launch."""
        if reqs not in self._views:
            plan = self.plan[: plan_rows(reqs)]
            self._views[reqs] = (plan, self.next_ids[:reqs], self.valid_counts[:reqs])
        return self._views[reqs]

    def upload(self, plan: StepPlan) -> None:
        table, *_ = self._of_batch(plan.num_reqs)
        # New pinned memory each step: the last step's copy may not have read its own yet.
        staged = torch.empty(table.shape, dtype=torch.int32, pin_memory=True)
        plan.write_table(staged.numpy())
        table.copy_(staged, non_blocking=True)

    def accept(self, sampled: Tensor, vocab_size: int) -> tuple[Tensor, Tensor]:
        """From [reqs, 1 or more]: each request's next token, and how many it gained."""
        torch.ops.ascend_spec.accept_tokens(
            self.plan, sampled, self.next_ids, self.valid_counts, self.rejected, vocab_size
        )
        return self._of_batch(len(sampled))[1:]

    def gather(self, stored: StoredOutcome, reqs: int) -> None:
        """A graph may capture it. The plan must have the requests' slots."""
        torch.ops.ascend_spec.gather_verdict(
            *(self.plan, stored.lengths, stored.kept, stored.last_ids, stored.prompt_ids),
            *(self.next_ids, self.rejected, self.request_slots),
            num_reqs=reqs,
            cores=ops.vector_cores(),
        )
