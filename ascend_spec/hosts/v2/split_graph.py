"""Position 0 as a full graph under PCP, where each rank runs its own share of the decodes.

The host keeps it out of full graphs, because it moves the inputs and gathers the outputs with
tensors that are new in every step. A step of decodes has all of those at fixed addresses too.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from unittest.mock import patch

from torch import Tensor
from vllm.config import CUDAGraphMode
from vllm.distributed import get_pcp_group
from vllm.v1.worker.gpu.cudagraph_utils import BatchExecutionDescriptor, CudaGraphManager
from vllm.v1.worker.gpu.input_batch import InputBuffers
from vllm_ascend.worker.v2.pcp_manager import AscendPCPManager
from vllm_ascend.worker.v2.spec_decode.target_dependent_ar import aclgraph

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Batch


def allowing_full_graphs() -> AbstractContextManager[object]:
    return patch.object(aclgraph, "get_draft_prefill_cudagraph_mode", lambda config, mode: mode)


def follow_the_target(graphs: CudaGraphManager, pcp: AscendPCPManager) -> None:
    """Position 0 takes a full graph just when the target did, so that all ranks choose alike."""
    targets: list[BatchExecutionDescriptor] = []

    def note(stock: Callable[..., Batch], batch: Batch, graph: BatchExecutionDescriptor) -> Batch:
        targets[:] = [graph] if graph.cg_mode == CUDAGraphMode.FULL else []
        return stock(batch, graph)

    def dispatch(
        stock: Callable[..., BatchExecutionDescriptor], reqs: int, rows: int, _: int, **rest: int
    ) -> BatchExecutionDescriptor:
        if not targets:
            return stock(reqs, rows, None, **rest)
        graph = targets.pop()
        return stock(graph.num_reqs, graph.num_tokens, graph.uniform_token_count, **rest)

    around(pcp, "partition_batch", note)
    around(graphs, "dispatch", dispatch)


class FixedSplit:
    """Takes the PCP manager's place while position 0 is captured. The sizes are one rank's."""

    def __init__(self, pcp: AscendPCPManager, reqs: int, rows: int) -> None:
        graph = BatchExecutionDescriptor(
            cg_mode=CUDAGraphMode.FULL,
            num_tokens=rows,
            num_reqs=reqs,
            uniform_token_count=rows // reqs,
        )
        self._pcp, self.input_buffers = pcp, pcp.input_buffers
        self.all_reqs: int = pcp.get_global_graph_num_reqs(graph) or reqs
        self._sources = pcp._hidden_restore_idx_buffer[: self.all_reqs * (rows // reqs)]

    def get_draft_input_buffers(self, _: InputBuffers, rows: int) -> tuple[InputBuffers, Tensor]:
        """The target's share. Before a replay, the host puts the draft's ids there."""
        pcp = self._pcp
        if pcp._moe_is_padding is None:
            return pcp.input_buffers, pcp.input_buffers.is_padding[:rows]
        return pcp.input_buffers, pcp._moe_is_padding[: pcp.pcp_world_size * rows]

    def restore_draft_prefill(self, for_head: Tensor, for_next: Tensor) -> tuple[Tensor, Tensor]:
        whole = self._gather(for_head)
        return whole, whole if for_next is for_head else self._gather(for_next)

    def _gather(self, own: Tensor) -> Tensor:
        return get_pcp_group().all_gather(own.contiguous(), dim=0).index_select(0, self._sources)
