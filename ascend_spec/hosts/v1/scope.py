"""The forward context and the padding of each draft position."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.functional import pad
from vllm.config import CUDAGraphMode
from vllm.distributed import get_pcp_group
from vllm.forward_context import BatchDescriptor, ForwardContext, get_forward_context
from vllm.utils.math_utils import round_up
from vllm.v1.cudagraph_dispatcher import CudagraphDispatcher
from vllm_ascend.ascend_forward_context import set_ascend_forward_context

from ascend_spec.core.seams import Position
from ascend_spec.core.step import Shape
from ascend_spec.hosts.v1.ranks import Ranks

_MROPE_AXES = 3


class PiecewiseInputs:
    """vLLM keeps one set of piecewise graphs a size, so all positions must enter at one address."""

    def __init__(self, dispatcher: CudagraphDispatcher, hidden: Tensor) -> None:
        """`hidden` is [the largest graph's rows, hidden size], and becomes ours."""
        self._dispatcher, self._hidden = dispatcher, hidden
        self._ids = hidden.new_zeros(len(hidden), dtype=torch.int32)
        self._rotary = hidden.new_zeros(_MROPE_AXES, len(hidden), dtype=torch.int32)

    def graphs_for(self, rows: int) -> tuple[CUDAGraphMode, BatchDescriptor]:
        """The mode is NONE for more rows than the largest graph has."""
        return self._dispatcher.dispatch(rows, invalid_modes={CUDAGraphMode.FULL})

    def stage(self, size: int, ids: Tensor, rotary: Tensor, hidden: Tensor) -> Sequence[Tensor]:
        rows, own_rotary = len(ids), self._rotary if rotary.ndim > 1 else self._rotary[0]
        self._ids[:rows].copy_(ids)
        own_rotary[..., :rows].copy_(rotary)
        self._hidden[:rows].copy_(hidden)
        return self._ids[:size], own_rotary[..., :size], self._hidden[:size]


class StepScope:
    """`mode` is FULL while the draft graph is captured or replayed."""

    def __init__(
        self,
        ranks: Ranks,
        mode: CUDAGraphMode,
        piecewise: PiecewiseInputs | None,
        is_profile: bool = False,
    ) -> None:
        self._ranks, self._mode, self._is_profile = ranks, mode, is_profile
        self._piecewise = None if mode == CUDAGraphMode.FULL else piecewise

    def agree(self, shape: Shape) -> None:
        """A full graph needs no exchange: the target's has settled that all ranks run this one."""
        self._shapes = [] if self._mode == CUDAGraphMode.FULL else self._ranks.agree(shape)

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
            context.capturing = mode == CUDAGraphMode.FULL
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
            mode, batch = self._piecewise.graphs_for(most)
            if mode == CUDAGraphMode.PIECEWISE:
                return self._mode, batch, [batch.num_tokens] * ranks
        mode = CUDAGraphMode.NONE if self._mode == CUDAGraphMode.PIECEWISE else self._mode
        return mode, None, [most] * ranks if self._ranks.shares > 1 else by_rank

    def pad(self, *inputs: Tensor) -> Sequence[Tensor]:
        context, (ids, rotary, states) = get_forward_context(), inputs
        if self._piecewise and context.cudagraph_runtime_mode == CUDAGraphMode.PIECEWISE:
            return self._piecewise.stage(context.num_tokens, *inputs)
        if extra := context.num_tokens - len(ids):
            return pad(ids, (0, extra)), pad(rotary, (0, extra)), pad(states, (0, 0, 0, extra))
        return inputs

    def gather(self, rows: Tensor) -> Tensor:
        return get_pcp_group().all_gather(rows, dim=0)
