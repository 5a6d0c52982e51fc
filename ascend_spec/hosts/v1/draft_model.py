"""vLLM's EAGLE3 model, as the draft loop calls it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from vllm.distributed import get_pcp_group
from vllm.forward_context import get_forward_context

from ascend_spec.core.buffers import PositionViews
from ascend_spec.hosts.v1.piecewise import PiecewiseInputs

# A position's attention metadata, by layer name. None skips attention.
MetadataSource = Callable[[int], dict[str, Any] | None]


@dataclass(frozen=True)
class Eagle3Draft:
    model: Any
    metadata_at: MetadataSource
    piecewise: PiecewiseInputs | None = None

    def forward(self, position: int, views: PositionViews, hidden: Tensor) -> tuple[Tensor, Tensor]:
        context = get_forward_context()
        context.attn_metadata = self.metadata_at(position)
        inputs: tuple[Tensor, ...] = (views.input_ids, views.positions, hidden)
        if self.piecewise:
            inputs = self.piecewise.stage(context, inputs)
        for_head, for_next = self.model(*inputs)
        return for_head[: len(hidden)], for_next[: len(hidden)]

    def logits(self, hidden: Tensor) -> Tensor:
        # Not compute_logits, which scatters them over the target's whole vocabulary.
        return self.model.logits_processor(self.model.lm_head, hidden)

    def to_target_ids(self, draft_ids: Tensor) -> Tensor:
        return draft_ids + self.model.draft_id_to_target_id.index_select(0, draft_ids)

    def gather_across_ranks(self, rows: Tensor) -> Tensor:
        return get_pcp_group().all_gather(rows, dim=0)
