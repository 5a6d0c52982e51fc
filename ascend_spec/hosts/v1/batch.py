"""Reads the runner's state. Nothing here writes to it."""

from typing import Any

import numpy as np

from ascend_spec.core.drafter import TargetBuffers
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.step import FROM_SAMPLER, StepPlan


def kv_layout(runner: Any, group: int) -> KVLayout:
    return KVLayout(
        block_size=runner.input_batch.block_table[group].block_size,
        world=runner.pcp_size * runner.dcp_size,
        rank=runner.pcp_rank * runner.dcp_size + runner.dcp_rank,
        interleave=runner.parallel_config.cp_kv_cache_interleave_size if runner.use_cp else 1,
        pcp_size=runner.pcp_size,
        pcp_rank=runner.pcp_rank,
    )


def target_buffers(runner: Any, group: int) -> TargetBuffers:
    ids = runner.pcp_manager.input_ids_pcp_full if runner.pcp_size > 1 else runner.input_ids
    return TargetBuffers(ids.gpu, runner.input_batch.block_table[group].get_device_tensor())


def step_plan(runner: Any, window: int | None = None, span: int = 1) -> StepPlan:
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
    first_block = np.zeros(count, dtype=np.int32)
    if window is not None:  # back from the last token that is no draft, to a block's edge
        first_block = np.maximum(computed + scheduled - drafts - window, 0) // span
    return StepPlan(computed, scheduled, drafts, known_next, half_rows, first_block)


def valid_counts_cpu(runner: Any, plan: StepPlan) -> np.ndarray:
    """Tokens that each request gained in this step. Under async scheduling, this blocks."""
    if not plan.drafts.any():  # nothing was rejected, and only that matters
        return np.zeros_like(plan.drafts)
    if runner.use_async_scheduling:
        runner.valid_sampled_token_count_event.synchronize()  # waits for the sampler only
        return runner.valid_sampled_token_count_cpu.numpy()[: plan.num_reqs]
    gained = runner.input_batch.num_tokens_no_spec[: plan.num_reqs] - (plan.lengths - plan.drafts)
    return np.where(plan.known_next == FROM_SAMPLER, gained, 0)
