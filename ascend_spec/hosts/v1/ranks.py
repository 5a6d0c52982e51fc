"""What the other ranks ask of a draft's forward passes. docs/internals/experts.md has the rules."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from vllm.distributed import GroupCoordinator, get_tp_group
from vllm_ascend.spec_decode.llm_base_proposer import patch_tensor_parallel_group
from vllm_ascend.utils import enable_sp, is_drafter_moe_model, lmhead_tp_enable
from wrapt import ObjectProxy

from ascend_spec.core.seams import DraftModel
from ascend_spec.core.step import Shape
from ascend_spec.hosts.common.padding import WithASharedHead
from ascend_spec.hosts.v1.host_types import Runner


class Ranks:
    """Made while the draft loads, when its own tensor-parallel group is in force."""

    def __init__(self, runner: Runner) -> None:
        self.runner, config = runner, runner.vllm_config
        self.has_experts = is_drafter_moe_model(config)  # the host's test, and so its collectives
        self._group: GroupCoordinator = get_tp_group()
        self._has_own_group = self._group.world_size != config.parallel_config.tensor_parallel_size
        # FlashComm shares the rows out among the tensor-parallel ranks, but not a dense draft's.
        self.shares = self._group.world_size if self.has_experts and enable_sp(config) else 1

    def agree(self, shape: Shape) -> list[Shape]:
        """The shapes of the data-parallel ranks whose experts run with ours. Else there are none.

        The host exchanges one number a rank, so both of a shape's go into it. It gives back each
        rank's only when it is asked for a target.
        """
        base = self.runner.max_num_reqs + 1
        _, by_rank, _ = self.runner._sync_metadata_across_dp(
            shape.rows * base + shape.reqs, is_draft_model=not self.has_experts
        )
        if by_rank is None or not self.has_experts:
            return []
        return [Shape(*divmod(packed, base)) for packed in by_rank.tolist()]

    def draft_group(self) -> AbstractContextManager[object]:
        return patch_tensor_parallel_group(self._group) if self._has_own_group else nullcontext()

    def spread(self, model: DraftModel) -> DraftModel:
        if self.shares > 1:
            model = _OnAShareOfTheRows(model, self._group, self.runner.drafter.is_multimodal_model)
        if lmhead_tp_enable():
            model = WithASharedHead(model, self.runner.max_num_reqs)
        return model


class _OnAShareOfTheRows(ObjectProxy):
    """The embedding of all ids gives this rank's share of the rows, so the rest must match it.

    vllm-ascend leaves a multimodal model's embedding whole. Its first layer then takes the share.
    """

    def __init__(self, model: DraftModel, group: GroupCoordinator, is_multimodal: bool) -> None:
        super().__init__(model)
        self._self_group, self._self_is_multimodal = group, is_multimodal

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        group = self._self_group
        if not self._self_is_multimodal:
            rotary, states = (
                x.chunk(group.world_size)[group.rank_in_group] for x in (rotary, states)
            )
        for_head, for_next = self.__wrapped__.forward(ids, rotary, states)
        if for_head is for_next:
            state = group.all_gather(for_head.contiguous(), dim=0)
            return state, state
        both = group.all_gather(torch.stack([for_head, for_next], dim=1), dim=0)
        return both[:, 0].contiguous(), both[:, 1].contiguous()
