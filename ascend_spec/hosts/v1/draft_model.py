"""vLLM's draft models, as the draft loop calls them. A method supplies only what differs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from vllm.distributed import get_pcp_group
from vllm.forward_context import get_forward_context

from ascend_spec.core.buffers import PositionViews
from ascend_spec.hosts.v1.attention.gqa import StepAttention
from ascend_spec.hosts.v1.piecewise import PiecewiseInputs


@dataclass(frozen=True)
class EagleDraft:
    """Starts from the target's final states, and drafts in the target's vocabulary."""

    model: Any
    attention: StepAttention | None  # a dummy run may skip it
    piecewise: PiecewiseInputs | None = None

    def first_states(self, target_states: Tensor) -> Tensor:
        return target_states

    def forward(self, position: int, views: PositionViews, hidden: Tensor) -> tuple[Tensor, Tensor]:
        context = get_forward_context()
        if self.attention:
            self.attention.prepare(position)
            context.attn_metadata = self.attention.by_layer(position)
        inputs: tuple[Tensor, ...] = (views.input_ids, views.positions, hidden)
        if self.piecewise:
            inputs = self.piecewise.stage(context, inputs)
        for_head, for_next = self._call(*inputs)
        return for_head[: len(hidden)], for_next[: len(hidden)]

    def _call(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.model(*inputs)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.model.compute_logits(hidden)

    def to_target_ids(self, draft_ids: Tensor) -> Tensor:
        return draft_ids

    def gather_across_ranks(self, rows: Tensor) -> Tensor:
        return get_pcp_group().all_gather(rows, dim=0)


class Eagle3Draft(EagleDraft):
    """Starts from three of the target's layers, and has a vocabulary of its own."""

    def first_states(self, target_states: Tensor) -> Tensor:
        return self.model.combine_hidden_states(target_states)

    def logits(self, hidden: Tensor) -> Tensor:
        # Not compute_logits, which scatters them over the target's whole vocabulary.
        return self.model.logits_processor(self.model.lm_head, hidden)

    def to_target_ids(self, draft_ids: Tensor) -> Tensor:
        return draft_ids + self.model.draft_id_to_target_id.index_select(0, draft_ids)


class MtpDraft(EagleDraft):
    """One state serves both the head and the next position."""

    def _call(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        with _AssignByMaskedFill():
            state = self.model(*inputs)
        return state, state


class _AssignByMaskedFill(TorchFunctionMode):
    """Some torch_npu builds count the mask of `x[mask] = scalar`, which no graph can capture."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__setitem__:
            tensor, mask, value = args
            if isinstance(mask, Tensor) and mask.dtype == torch.bool and not torch.is_tensor(value):
                trailing = (1,) * (tensor.ndim - mask.ndim)
                return tensor.masked_fill_(mask.view(*mask.shape, *trailing), value)
        return function(*args, **(kwargs or {}))


DRAFT_BY_METHOD: dict[str, type[EagleDraft]] = {
    "eagle3": Eagle3Draft,
    "eagle": EagleDraft,
    "mtp": MtpDraft,
}
