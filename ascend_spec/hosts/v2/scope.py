"""The forward context of each draft position, and the rows that this rank runs.

Under PCP every rank has all KV, and the target shares out a step's rows. Decodes of one width are
dealt to the ranks in turn: their states are gathered once, and every rank runs all positions whole.
In any other step, position 0 is split as the target was.
"""

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode, VllmConfig
from vllm.distributed import get_pcp_group
from vllm.forward_context import BatchDescriptor, set_forward_context
from vllm.v1.worker.gpu.dp_utils import DPSyncState
from vllm.v1.worker.utils import get_uniform_decode_token_count
from vllm_ascend.ascend_config import get_ascend_config
from vllm_ascend.ascend_forward_context import _EXTRA_CTX, mrv2_draft_routing_context
from vllm_ascend.utils import pad_num_tokens
from vllm_ascend.worker.v2.pcp_manager import AscendPCPManager

from ascend_spec.core.seams import Position
from ascend_spec.core.step import Shape
from ascend_spec.hosts.common.padding import PiecewiseInputs, padded
from ascend_spec.hosts.v2.host_types import Batch


@dataclass(frozen=True)
class Surroundings:
    """Those that every step has."""

    config: VllmConfig
    draft_config: VllmConfig  # by which the draft's experts are routed
    pcp: AscendPCPManager | None = None
    piecewise: PiecewiseInputs | None = None
    piecewise_sizes: Set[int] = frozenset()

    @property
    def pcp_size(self) -> int:
        return self.pcp.pcp_world_size if self.pcp else 1


@dataclass(frozen=True)
class Agreed:
    """What all data-parallel ranks know of a step. The target has exchanged it for them."""

    width: int | None  # if every request on every rank decodes with this many rows
    reqs: int  # at least as many as any rank has
    target_rows: Sequence[int]  # by rank, padding included
    is_even: bool = True  # whether the ranks have been padded alike

    @classmethod
    def of(
        cls, around: Surroundings, batch: Batch, rows: int, sync: DPSyncState | None
    ) -> "Agreed":
        if sync is None:
            sizes = (batch.num_reqs, batch.num_tokens, int(batch.num_scheduled_tokens.max()))
            width = get_uniform_decode_token_count(*sizes, batch.decode_graph_eligible)
            return cls(width, batch.num_reqs, [rows])
        # Under PCP, a rank with decodes alone has told of one share of its requests.
        reqs = min(sync.num_reqs * around.pcp_size, around.config.scheduler_config.max_num_seqs)
        by_rank = sync.num_tokens_across_dp.tolist()
        return cls(sync.uniform_token_count, reqs, by_rank, is_even=not sync.eager)

    @property
    def decodes(self) -> Shape | None:
        return Shape(self.reqs * self.width, self.reqs) if self.width else None


class StepScope:
    def __init__(
        self, around: Surroundings, agreed: Agreed, is_real: bool, is_set_up: bool = False
    ) -> None:
        """`is_set_up` holds while graphs are warmed up and captured."""
        self._around, self._agreed, self._is_set_up = around, agreed, is_set_up
        self._is_dealt = around.pcp is not None and agreed.width is not None
        self.split = around.pcp if is_real and not self._is_dealt else None
        self._rank = around.config.parallel_config.data_parallel_rank % len(agreed.target_rows)

    def agree(self, shape: Shape, as_graph: bool) -> None:
        self._shape, self._as_graph = shape, as_graph

    def own_target_rows(self, shape: Shape) -> int:
        """Those of the target's states that position 0 reads on this rank."""
        if self.split:
            return self._agreed.target_rows[self._rank]
        return (
            -(-shape.reqs // self._around.pcp_size) * shape.width if self._is_dealt else shape.rows
        )

    def _rows_by_rank(self, position: int) -> Sequence[int]:
        agreed, config = self._agreed, self._around.config
        if self._as_graph:
            rows = self._shape.rows_at(position)
        elif position == 0 and not self._is_dealt:
            return agreed.target_rows
        else:
            rows = agreed.reqs if position else agreed.reqs * self._shape.width
            if not self._around.pcp and not config.compilation_config.cudagraph_mode:
                rows = pad_num_tokens(rows, config, get_ascend_config().enable_shared_expert_dp)
        return [rows] * len(agreed.target_rows)

    def _mode(self, position: int, rows: int) -> CUDAGraphMode:
        """As in the host's own loop, only position 0 has piecewise graphs."""
        if self._as_graph:
            return CUDAGraphMode.FULL
        has_pieces = position == 0 and rows in self._around.piecewise_sizes
        return (
            CUDAGraphMode.PIECEWISE if has_pieces and self._agreed.is_even else CUDAGraphMode.NONE
        )

    @contextmanager
    def enter(self, position: Position, metadata: object) -> Iterator[None]:
        by_rank = self._rows_by_rank(position.number)
        rows = by_rank[self._rank]
        mode = self._mode(position.number, rows)
        self._running = (rows, mode)
        with (
            mrv2_draft_routing_context(self._around.draft_config),
            set_forward_context(
                metadata,
                self._around.config,
                num_tokens=rows,
                num_tokens_across_dp=torch.tensor(by_rank).int() if len(by_rank) > 1 else None,
                cudagraph_runtime_mode=mode,
                batch_descriptor=BatchDescriptor(num_tokens=rows),
            ),
        ):
            _EXTRA_CTX.capturing = self._as_graph
            _EXTRA_CTX.is_draft_model = self._is_set_up  # the host's own loop marks no other run
            yield

    def own_rows(self, position: Position, whole: Tensor) -> Tensor:
        """Of a tensor whose last axis has a position's rows."""
        return whole if position.number else self.own_first_rows(whole)

    def own_first_rows(self, whole: Tensor) -> Tensor:
        return whole.index_select(-1, self.split._local_gather_idx) if self.split else whole

    def arrange(self, position: Position, *inputs: Tensor) -> Sequence[Tensor]:
        ids, rotary, states = inputs
        ids, rotary = self.own_rows(position, ids), self.own_rows(position, rotary)
        if self._is_dealt and position.number == 0:
            states = self._gather_dealt(states)
        rows, mode = self._running
        if self._around.piecewise and mode == CUDAGraphMode.PIECEWISE:
            return self._around.piecewise.stage(rows, ids, rotary, states)
        return padded(rows, ids, rotary.long(), states)

    def _gather_dealt(self, states: Tensor) -> Tensor:
        """Request i lies on the rank i % pcp_size."""
        shape = self._shape
        by_rank = self.gather(states[: self.own_target_rows(shape)].contiguous())
        by_request = by_rank.unflatten(0, (self._around.pcp_size, -1, shape.width)).transpose(0, 1)
        return by_request.flatten(0, 2)[: shape.rows]

    def locate(
        self, position: Position, rows: Tensor, sources: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The kernel has taken the batch for one rank's, so each source is its request's index."""
        if not self.split:
            return rows, None
        gathered = self.split._hidden_restore_idx.index_select(0, rows)
        share = self._agreed.target_rows[self._rank]
        return gathered % share, gathered // share * len(rows) + sources

    def gather(self, rows: Tensor) -> Tensor:
        return get_pcp_group().all_gather(rows, dim=0)
