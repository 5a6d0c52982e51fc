"""The draft's rotary positions under a target with M-RoPE, where they are not token indices.

Such a target gives each token a time, a height and a width. An image of 4 x 4 tokens uses up only
four positions, so all text after it stands 12 before its index.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from vllm.distributed import get_pcp_group

from ascend_spec.core.buffers import DraftBuffers
from ascend_spec.core.seams import DraftModel, Position


def under_target(
    model: DraftModel, target: Tensor | None, buffers: DraftBuffers, draft_has_mrope: bool
) -> DraftModel:
    """`target` has the target's positions, if it has M-RoPE."""
    if target is None:
        return model
    offsets = torch.zeros_like(buffers.sample_rows)
    return _AtTargetPositions(model, target, buffers, offsets, draft_has_mrope)


@dataclass(frozen=True)
class _AtTargetPositions:
    model: DraftModel
    target: Tensor  # [3, tokens]: the runner's own buffer, with this step's rows
    buffers: DraftBuffers
    offsets: Tensor  # [reqs]: from a draft's token index to its position. Position 0 writes them
    has_mrope: bool  # a draft without it is turned by the time alone

    def rotary_positions(self, position: Position) -> Tensor:
        indices, reqs = position.views.positions, position.lengths.shape.reqs
        offsets = self.offsets[:reqs]
        if position.number:
            own = (indices + offsets).expand(3, -1)
        else:
            own = self.target[:, : len(indices)].to(indices.dtype)
            # Text goes on after the largest of the three positions of the last token.
            ahead = own.amax(dim=0) - indices
            torch.index_select(ahead, 0, self.buffers.sample_rows[:reqs], out=offsets)
            if position.lengths.plan.is_split:  # a prompt's last token lies on one rank
                by_rank = get_pcp_group().all_gather(offsets, dim=0)
                torch.index_select(by_rank, 0, self.buffers.sample_sources[:reqs], out=offsets)
        # Padding rows hold stale positions, and a video's may run past the draft's rotary table.
        last = self.buffers.sizes.max_model_len - 1
        return (own if self.has_mrope else own[0]).clamp(0, last).contiguous()

    def first_states(self, target_states: Tensor) -> Tensor:
        return self.model.first_states(target_states)

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.forward(ids, rotary, states)

    def logits(self, states: Tensor) -> Tensor:
        return self.model.logits(states)
