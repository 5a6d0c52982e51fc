"""Reads the runner's state. Nothing here writes to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from vllm.forward_context import BatchDescriptor

from ascend_spec.core.buffers import TargetBuffers
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.lookup import SlotsByName
from ascend_spec.core.step import FROM_SAMPLER, Shape, Sizes, StepPlan
from ascend_spec.hosts.common.measured import is_measured
from ascend_spec.hosts.common.upload import upload
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep

if TYPE_CHECKING:
    from vllm_ascend.attention.utils import AscendCommonAttentionMetadata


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
    return TargetBuffers(ids.gpu, (runner.input_batch.block_table[group].get_device_tensor(),))


def _step_sizes(runner: Runner) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each request's cached tokens, scheduled tokens, drafts among those, and rows on this rank."""
    count, starts = runner.input_batch.num_reqs, runner.query_start_loc.np
    scheduled = local_rows = starts[1 : count + 1] - starts[:count]
    # By now the runner has corrected these lengths for the last step's rejections.
    computed = runner.optimistic_seq_lens_cpu.numpy()[:count] - local_rows
    if runner.pcp_size > 1:
        scheduled = runner.pcp_manager.query_lens_pcp_full.np[:count].copy()
    drafts = np.fromiter(map(len, runner.input_batch.spec_token_ids), np.int32, count)
    return computed, scheduled, drafts, local_rows


def known_and_drafts(runner: Runner) -> tuple[np.ndarray, np.ndarray]:
    """How many tokens each request has before its drafts, and how many drafts."""
    computed, scheduled, drafts, _ = _step_sizes(runner)
    return computed + scheduled - drafts, drafts


def step_plan(runner: Runner) -> StepPlan:
    batch = runner.input_batch
    count = batch.num_reqs
    computed, scheduled, drafts, local_rows = _step_sizes(runner)
    half_rows = np.zeros(count, dtype=np.int32)
    if runner.pcp_size > 1:
        first_prefill = runner.pcp_manager.num_decode_reqs
        half_rows[first_prefill:] = local_rows[first_prefill:] // 2

    known_next = np.full(count, FROM_SAMPLER)
    for index in runner.discard_request_indices.np[: runner.num_discarded_requests]:
        request = runner.requests[batch.req_ids[index]]
        # A token that is still in flight reads as -1, and must not pass for FROM_SAMPLER.
        known_next[index] = max(request.get_token_id(computed[index] + scheduled[index]), 0)
    return StepPlan(computed, scheduled, drafts, known_next, half_rows)


def split_plan(runner: Runner, target: "AscendCommonAttentionMetadata") -> StepPlan | None:
    """The plan of the batch that `target` describes, if PCP splits a prompt of it."""
    from vllm_ascend.attention.utils import split_decodes_and_prefills

    # The runner's own count of prompts is wrong in a dummy run.
    _, prompts, _, _ = split_decodes_and_prefills(
        target, runner.decode_threshold, treat_short_extends_as_decodes=False
    )
    return step_plan(runner) if prompts else None


def request_slots(
    runner: Runner, step: ScheduledStep, plan: StepPlan, slots: SlotsByName, is_default: bool
) -> np.ndarray:
    """A request that joins has all its tokens on the CPU, even under async scheduling."""
    ids = runner.input_batch.req_ids
    names: list[str | None] = [
        None if is_default and is_measured(runner.requests[name].sampling_params) else name
        for name in ids
    ]
    for index in runner.discard_request_indices.np[: runner.num_discarded_requests]:
        names[index] = None

    def text(index: int) -> list[int]:
        request, known = runner.requests[ids[index]], plan.lengths[index] - plan.drafts[index]
        return (request.prompt_token_ids + request.output_token_ids)[:known]

    # A name can be used again at once, and a reset takes tokens back with no step in between.
    new = {request.req_id for request in step.scheduled_new_reqs}
    return slots.place(names, new | step.scheduled_cached_reqs.resumed_req_ids, text)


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
    reqs = target_graph.num_reqs
    return Shape(target_graph.num_tokens, reqs) if target_graph.uniform and reqs else None


@dataclass(frozen=True)
class RunnerStates:
    """The target's states. Under PCP, the runner has gathered them from all ranks.

    A request then spans pcp_size times its local rows, and its tokens come first, in order.
    """

    layers: Sequence[Tensor]  # each [rows and padding, hidden size], to be joined side by side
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
        if runner.use_aux_hidden_state_outputs:
            assert aux is not None
            return cls(aux, plan, sizes)
        return cls([last], plan, sizes)

    def stage(self, staged: Tensor) -> None:
        by_request = staged[: self.plan.num_rows].unflatten(0, (self.plan.num_reqs, -1))
        torch.cat([self._by_request(layer) for layer in self.layers], dim=-1, out=by_request)

    def _by_request(self, layer: Tensor) -> Tensor:
        width, (row, column) = self.sizes.verify_width, layer.stride()
        shape = (self.plan.num_reqs, width, layer.shape[1])
        return layer.as_strided(shape, (row * width * self.sizes.layout.pcp_size, row, column))

    def own_rows(self) -> Tensor:
        plan, layout = self.plan, self.sizes.layout
        layers = [layer[: plan.num_rows * layout.pcp_size] for layer in self.layers]
        rows = torch.cat(layers, dim=-1) if len(layers) > 1 else layers[0]
        if layout.pcp_size == 1:
            return rows
        starts = np.repeat(plan.row_starts * layout.pcp_size, plan.local_rows)
        index = starts + plan.row_offsets(layout.pcp_size, layout.pcp_rank)
        return rows.index_select(0, upload(index, rows.device))
