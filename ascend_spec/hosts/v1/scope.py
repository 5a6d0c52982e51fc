"""The forward context and the padding of each draft position."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode
from vllm.distributed import get_pcp_group
from vllm.forward_context import ForwardContext, get_forward_context
from vllm.v1.cudagraph_dispatcher import CudagraphDispatcher
from vllm_ascend.ascend_forward_context import set_ascend_forward_context

from ascend_spec.core.seams import Position
from ascend_spec.core.step import Shape
from ascend_spec.hosts.v1.host_types import Runner


class PiecewiseInputs:
    """vLLM keeps one set of piecewise graphs a size, so all positions must enter at one address."""

    def __init__(self, dispatcher: CudagraphDispatcher, hidden: Tensor) -> None:
        """`hidden` is [the largest graph's rows, hidden size], and becomes ours."""
        self._dispatcher = dispatcher
        ids, positions = (hidden.new_zeros(len(hidden), dtype=torch.int32) for _ in range(2))
        self._staging = (ids, positions, hidden)

    def stage(self, context: ForwardContext, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Selects the graphs for (ids, positions, hidden), and returns what to call them with."""
        rows = len(inputs[0])
        mode, batch = self._dispatcher.dispatch(rows, invalid_modes={CUDAGraphMode.FULL})
        context.cudagraph_runtime_mode, context.batch_descriptor = mode, batch
        if mode == CUDAGraphMode.NONE:  # more rows than the largest graph
            return inputs
        for staging, tensor in zip(self._staging, inputs, strict=True):
            staging[:rows].copy_(tensor)
        return tuple(staging[: batch.num_tokens] for staging in self._staging)


class StepScope:
    """`mode` is how the model runs if it is called: a replay of the draft graph calls nothing."""

    def __init__(
        self,
        runner: Runner,
        mode: CUDAGraphMode,
        piecewise: PiecewiseInputs | None,
        is_profile: bool = False,
    ) -> None:
        self._runner, self._mode, self._is_profile = runner, mode, is_profile
        self._piecewise = piecewise if mode == CUDAGraphMode.PIECEWISE else None

    def agree(self, shape: Shape) -> None:
        """The draft is dense and has no collective across these ranks, so it is not padded."""
        agreement = self._runner._sync_metadata_across_dp(shape.rows, is_draft_model=True)
        self._agreed_rows, self._rows_across_ranks, _ = agreement

    @contextmanager
    def enter(self, position: Position, metadata: object) -> Iterator[ForwardContext]:
        plan, alone = position.lengths.plan, self._rows_across_ranks is None
        with set_ascend_forward_context(
            metadata,
            self._runner.vllm_config,
            num_tokens=len(position.views.input_ids) if alone else self._agreed_rows,
            num_tokens_across_dp=self._rows_across_ranks,
            num_actual_tokens=plan.num_reqs if position.number else plan.num_rows,
            in_profile_run=self._is_profile,
            aclgraph_runtime_mode=self._mode,
            is_draft_model=True,
        ):
            context = get_forward_context()
            context.capturing = self._mode == CUDAGraphMode.FULL
            yield context

    def pad(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self._piecewise.stage(get_forward_context(), inputs) if self._piecewise else inputs

    def gather(self, rows: Tensor) -> Tensor:
        return get_pcp_group().all_gather(rows, dim=0)
