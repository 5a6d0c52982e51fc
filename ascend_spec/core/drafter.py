"""The draft loop. Eager steps run it, and graphs are captures of it."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ascend_spec import ops
from ascend_spec.core.buffers import DraftBuffers, PositionViews
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.step import PLAN_FIELDS, Shape, StepPlan


class DraftModel(Protocol):
    """What a host supplies."""

    def first_states(self, target_states: Tensor) -> Tensor: ...

    def forward(self, position: int, views: PositionViews, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The states for the head, and those for the next position."""

    def logits(self, hidden: Tensor) -> Tensor:
        """Over the draft vocabulary."""

    def to_target_ids(self, draft_ids: Tensor) -> Tensor: ...

    def gather_across_ranks(self, rows: Tensor) -> Tensor:
        """Concatenates `rows` from all ranks that share a prompt's rows."""


@dataclass(frozen=True)
class TargetBuffers:
    """The runner's own persistent buffers, which the graph reads by address."""

    input_ids: Tensor  # [tokens], of the whole batch even when its rows are split
    block_table: Tensor  # [reqs, table_width]


class DraftLoop:
    def __init__(
        self, buffers: DraftBuffers, target: TargetBuffers, layout: KVLayout, max_model_len: int
    ) -> None:
        ops.load()
        self.buffers, self.target, self.layout = buffers, target, layout
        self.max_model_len = max_model_len

    def upload(self, plan: StepPlan) -> None:
        # New pinned memory each step: the last step's copy may not have read its own yet.
        staged = torch.empty((1 + plan.num_reqs, PLAN_FIELDS), dtype=torch.int32, pin_memory=True)
        plan.write_table(staged.numpy())
        self.buffers.for_batch(plan.num_reqs).plan.copy_(staged, non_blocking=True)

    def accept(self, sampled: Tensor, vocab_size: int) -> None:
        """Takes the sampler's [reqs, 1 or more] tokens for the uploaded plan."""
        b = self.buffers
        outputs = (b.next_ids, b.valid_counts, b.rejected, b.seq_lens)
        torch.ops.ascend_spec.accept_tokens(
            b.plan, sampled, *outputs, vocab_size, self.max_model_len
        )

    def stage(self, target_states: Tensor, num_reqs: int) -> None:
        """Copies a uniform decode's states out of the pool that the graph will overwrite.

        Once gathered from all ranks, each request has one copy of its rows a rank.
        """
        own = self.buffers.for_batch(num_reqs).states
        row, column = target_states.stride()
        request = row * own.shape[1] * self.layout.pcp_size
        own.copy_(target_states.as_strided(own.shape, (request, row, column)))

    def run(
        self, model: DraftModel, shape: Shape, target_states: Tensor, split_prefill: bool = False
    ) -> None:
        """Drafts every position into `buffers.tokens`."""
        self.fill_metadata(shape)
        hidden = model.first_states(target_states)
        for position in range(self.buffers.num_positions):
            for_head, hidden = model.forward(position, self.buffers.views(position, shape), hidden)
            if position == 0:
                for_head, hidden = self._sample(model, shape, split_prefill, for_head, hidden)
            tokens = model.to_target_ids(model.logits(for_head).argmax(dim=-1))
            self.buffers.tokens[position, : shape.reqs].copy_(tokens)

    def publish(self, num_reqs: int) -> Tensor:
        """The drafts, [reqs, K], in memory that a dummy run before the next step leaves alone."""
        own = self.buffers.for_batch(num_reqs)
        return own.drafts.copy_(own.tokens)

    def fill_metadata(self, shape: Shape) -> None:
        b, layout = self.buffers, self.layout
        torch.ops.ascend_spec.fill_metadata(
            *(b.plan, b.seq_lens, b.next_ids, b.rejected),
            *(self.target.input_ids, self.target.block_table),
            *(b.input_ids, b.sample_rows, b.sample_sources, b.positions, b.slots, b.block_tables),
            *(b.visible_keys, b.exact_rows),
            num_rows=shape.rows,
            num_reqs=shape.reqs,
            max_model_len=self.max_model_len,
            block_size=layout.block_size,
            world=layout.world,
            rank=layout.rank,
            interleave=layout.interleave,
            pcp_size=layout.pcp_size,
            pcp_rank=layout.pcp_rank,
            cores=b.num_positions,
        )

    def _sample(
        self, model: DraftModel, shape: Shape, split_prefill: bool, *states: Tensor
    ) -> list[Tensor]:
        """Each request's last accepted row. That of a split prefill lies on one rank only."""
        sampled = [
            state.index_select(0, self.buffers.sample_rows[: shape.reqs]) for state in states
        ]
        if not split_prefill:
            return sampled
        gathered = model.gather_across_ranks(torch.stack(sampled, dim=1))
        owned = gathered.index_select(0, self.buffers.sample_sources[: shape.reqs])
        return [state.contiguous() for state in owned.unbind(1)]
