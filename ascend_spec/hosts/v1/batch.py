"""Reads the runner's state. Nothing here writes to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from vllm.forward_context import BatchDescriptor

from ascend_spec.core.buffers import TargetBuffers
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.step import FROM_SAMPLER, Shape, Sizes, StepPlan
from ascend_spec.hosts.v1.host_types import Runner
from ascend_spec.hosts.v1.upload import upload


def kv_layout(runner: Runner, group: int) -> KVLayout:
    return KVLayout(
        block_size=runner.input_batch.block_table[group].block_size,
        world=runner.pcp_size * runner.dcp_size,
        rank=runner.pcp_rank * runner.dcp_size + runner.dcp_rank,
        interleave=runner.parallel_config.cp_kv_cache_interleave_size if runner.use_cp else 1,
        pcp_size=runner.pcp_size,
        pcp_rank=runner.pcp_rank,
    )


def target_buffers(runner: Runner, group: int) -> TargetBuffers:
    ids = runner.pcp_manager.input_ids_pcp_full if runner.pcp_size > 1 else runner.input_ids
    return TargetBuffers(ids.gpu, runner.input_batch.block_table[group].get_device_tensor())


def step_plan(runner: Runner) -> StepPlan:
    batch = runner.input_batch
    count = batch.num_reqs
    local_rows = runner.query_start_loc.np[1 : count + 1] - runner.query_start_loc.np[:count]
    # By now the runner has corrected these lengths for the last step's rejections.
    computed = runner.optimistic_seq_lens_cpu.numpy()[:count] - local_rows
    scheduled, half_rows = local_rows, np.zeros(count, dtype=np.int32)
    if runner.pcp_size > 1:
        scheduled = runner.pcp_manager.query_lens_pcp_full.np[:count].copy()
        first_prefill = runner.pcp_manager.num_decode_reqs
        half_rows[first_prefill:] = local_rows[first_prefill:] // 2

    known_next = np.full(count, FROM_SAMPLER)
    for index in runner.discard_request_indices.np[: runner.num_discarded_requests]:
        request = runner.requests[batch.req_ids[index]]
        # A token that is still in flight reads as -1, and must not pass for FROM_SAMPLER.
        known_next[index] = max(request.get_token_id(computed[index] + scheduled[index]), 0)
    drafts = np.fromiter(map(len, batch.spec_token_ids), dtype=np.int32, count=count)
    return StepPlan(computed, scheduled, drafts, known_next, half_rows)


def valid_counts_cpu(runner: Runner, plan: StepPlan) -> np.ndarray:
    """Tokens that each request gained in this step. Under async scheduling, this blocks."""
    if not plan.drafts.any():  # nothing was rejected, and only that matters
        return np.zeros_like(plan.drafts)
    if runner.use_async_scheduling:
        runner.valid_sampled_token_count_event.synchronize()  # waits for the sampler only
        return runner.valid_sampled_token_count_cpu.numpy()[: plan.num_reqs]
    gained = runner.input_batch.num_tokens_no_spec[: plan.num_reqs] - (plan.lengths - plan.drafts)
    return np.where(plan.known_next == FROM_SAMPLER, gained, 0)


def decode_shape(target_graph: BatchDescriptor) -> Shape | None:
    return Shape(target_graph.num_tokens, target_graph.num_reqs) if target_graph.uniform else None


@dataclass(frozen=True)
class RunnerStates:
    """The target's states. Under PCP, the runner has gathered them from all ranks.

    A request then spans pcp_size times its local rows, and its tokens come first, in order.
    """

    rows: Tensor
    plan: StepPlan
    sizes: Sizes

    @classmethod
    def of(
        cls,
        runner: Runner,
        plan: StepPlan,
        sizes: Sizes,
        last: Tensor,
        aux: Sequence[Tensor] | None,
    ) -> "RunnerStates":
        count = plan.num_rows * runner.pcp_size
        if runner.use_aux_hidden_state_outputs:
            assert aux is not None
            return cls(torch.cat([layer[:count] for layer in aux], dim=-1), plan, sizes)
        return cls(last[:count], plan, sizes)

    def by_request(self) -> Tensor:
        width, (row, column) = self.sizes.verify_width, self.rows.stride()
        shape = (self.plan.num_reqs, width, self.rows.shape[1])
        return self.rows.as_strided(shape, (row * width * self.sizes.layout.pcp_size, row, column))

    def own_rows(self) -> Tensor:
        plan, layout = self.plan, self.sizes.layout
        if layout.pcp_size == 1:
            return self.rows
        starts, half = (np.repeat(x, plan.local_rows) for x in (plan.row_starts, plan.half_rows))
        row = np.arange(len(starts)) - starts
        head_shift, tail_shift = layout.pcp_rank, 2 * layout.pcp_size - 2 - layout.pcp_rank
        index = starts * layout.pcp_size + row + half * np.where(row < half, head_shift, tail_shift)
        return self.rows.index_select(0, upload(index, self.rows.device))
