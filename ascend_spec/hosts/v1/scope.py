"""The forward context and the padding of each draft position."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode
from vllm.distributed import get_pcp_group
from vllm.forward_context import BatchDescriptor, ForwardContext, get_forward_context
from vllm.utils.math_utils import round_up
from vllm_ascend.ascend_forward_context import set_ascend_forward_context

from ascend_spec.core.seams import Position
from ascend_spec.core.step import Shape
from ascend_spec.hosts.common.padding import PiecewiseInputs, padded
from ascend_spec.hosts.v1.ranks import Ranks


class StepScope:
    """`mode` is that of a step which is no draft graph: PIECEWISE or NONE."""

    def __init__(
        self,
        ranks: Ranks,
        mode: CUDAGraphMode,
        piecewise: PiecewiseInputs | None,
        is_profile: bool = False,
    ) -> None:
        self._ranks, self._mode, self._is_profile = ranks, mode, is_profile
        self._piecewise = piecewise

    def agree(self, shape: Shape, as_graph: bool) -> None:
        """A full graph needs no exchange: the target's has settled that all ranks run this one."""
        if as_graph:
            self._mode, self._piecewise = CUDAGraphMode.FULL, None
        self._shapes = [] if as_graph else self._ranks.agree(shape)

    @contextmanager
    def enter(self, position: Position, metadata: object) -> Iterator[ForwardContext]:
        runner, own_rows = self._ranks.runner, len(position.views.input_ids)
        mode, batch, by_rank = self._padding(position.number, own_rows)
        with (
            self._ranks.draft_group(),
            set_ascend_forward_context(
                metadata,
                runner.vllm_config,
                num_tokens=by_rank[runner.dp_rank],
                num_tokens_across_dp=torch.tensor(by_rank).int() if runner.dp_size > 1 else None,
                # It sets the mask of MC2, which a graph freezes. So a graph's padding counts too.
                num_actual_tokens=own_rows,
                in_profile_run=self._is_profile,
                aclgraph_runtime_mode=mode,
                batch_descriptor=batch,
                is_draft_model=True,
            ),
        ):
            context = get_forward_context()
            context.capturing = mode == CUDAGraphMode.FULL  # type: ignore[attr-defined]
            yield context

    def _padding(
        self, position: int, own_rows: int
    ) -> tuple[CUDAGraphMode, BatchDescriptor | None, list[int]]:
        """The graphs to run, and the rows on each data-parallel rank.

        Experts pad unequal ranks by themselves. Graphs and FlashComm cannot, so all take the most.
        """
        ranks = self._ranks.runner.dp_size
        by_rank = [shape.rows_at(position) for shape in self._shapes] or [own_rows] * ranks
        most = round_up(max(by_rank), self._ranks.shares)
        # An idle rank may run eagerly beside a busy one's pieces, and must then pad as they do.
        if self._piecewise and (self._mode == CUDAGraphMode.PIECEWISE or self._shapes):
            dispatcher = self._ranks.runner.cudagraph_dispatcher
            mode, batch = dispatcher.dispatch(most, invalid_modes={CUDAGraphMode.FULL})
            if mode == CUDAGraphMode.PIECEWISE:
                return self._mode, batch, [batch.num_tokens] * ranks
        mode = CUDAGraphMode.NONE if self._mode == CUDAGraphMode.PIECEWISE else self._mode
        return mode, None, [most] * ranks if self._ranks.shares > 1 else by_rank

    def arrange(self, position: Position, *inputs: Tensor) -> Sequence[Tensor]:
        context = get_forward_context()
        if self._piecewise and context.cudagraph_runtime_mode == CUDAGraphMode.PIECEWISE:
            return self._piecewise.stage(context.num_tokens, *inputs)  # type: ignore[attr-defined]
        return padded(context.num_tokens, *inputs)  # type: ignore[attr-defined]

    def locate(
        self, position: Position, rows: Tensor, sources: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        return rows, sources if position.lengths.plan.is_split else None

    def gather(self, rows: Tensor) -> Tensor:
        return get_pcp_group().all_gather(rows, dim=0)
