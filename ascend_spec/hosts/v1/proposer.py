"""The drafter's place in vllm-ascend's runner. Loading and weight sharing are the stock class's."""

import time
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode, VllmConfig
from vllm.distributed import get_tp_group
from vllm.forward_context import BatchDescriptor
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata
from vllm_ascend.spec_decode import llm_base_proposer
from vllm_ascend.spec_decode.eagle_proposer import AscendEagleProposer

from ascend_spec.config import Options
from ascend_spec.core.buffers import DraftBuffers
from ascend_spec.core.drafter import Drafter
from ascend_spec.core.lookup import Lookup, SlotsByName
from ascend_spec.core.seams import Setting
from ascend_spec.core.step import Shape, Sizes
from ascend_spec.hosts.common import fixing, pair, rotary, who_drafts
from ascend_spec.hosts.common.loading import load_watched
from ascend_spec.hosts.common.padding import PiecewiseInputs
from ascend_spec.hosts.v1 import batch, whole_draft
from ascend_spec.hosts.v1.attention.layers import DraftLayers, StepAttention
from ascend_spec.hosts.v1.host_types import Runner, ScheduledStep
from ascend_spec.hosts.v1.ranks import Ranks
from ascend_spec.hosts.v1.scope import StepScope
from ascend_spec_graph.patching import temporarily


class AscendSpecProposer(AscendEagleProposer):
    """Translates between the runner and the core, and decides nothing."""

    core: Drafter

    def __init__(self, vllm_config: VllmConfig, device: torch.device, runner: Runner) -> None:
        # The host gives GLM's draft no graph. "enforce_eager" in the speculative config does that.
        with temporarily(llm_base_proposer, "_is_glm_model", lambda *_: False):
            super().__init__(vllm_config, device, runner)
        self._targets_group = get_tp_group()
        del self.inputs_embeds, self.hidden_states  # the stock class's two large buffers
        self.options = Options.parse(vllm_config.additional_config)
        self._piecewise: PiecewiseInputs | None = None
        # Under sync scheduling, the CPU has the counts anyway.
        self._uses_bounds = self.use_async_scheduling and not self.options.wait_for_lengths
        runner.propose_draft_token_ids = self.propose_for_runner

    # Set-up, in the order of the runner's calls.

    def load_model(self, model: torch.nn.Module) -> None:
        family, _ = pair.family_of(self.vllm_config)
        load = super().load_model
        load_watched(self.vllm_config, lambda: load(model) or self.model, model)
        if get_tp_group() is not self._targets_group:
            whole_draft.unshare(self.model, self._targets_group)
        self._ranks = Ranks(self.runner)
        fixing.apply_to_models(self.runner)
        self._draft_model = family(self.model)
        self._lookup: Lookup | None = None
        self._slots: SlotsByName | None = None
        if who_drafts.has("lookup", self.vllm_config):
            runner = self.runner
            limits = (runner.max_num_reqs, runner.max_model_len, runner.input_batch.vocab_size)
            self._lookup = Lookup(*limits, self.device)
            self._slots = SlotsByName(self._lookup)
        self._build_drafter(group=0)  # provisional: memory profiling comes before the KV cache

    def initialize_attn_backend(
        self, kv_cache_config: KVCacheConfig, kernel_block_sizes: list[int] | None = None
    ) -> None:
        super().initialize_attn_backend(kv_cache_config, kernel_block_sizes)
        del self.core
        self._build_drafter(self.kv_cache_gid)
        fixing.apply_to_runner(self.runner)
        self._layers = DraftLayers.of(self, self._uses_bounds)
        dispatcher = self.runner.cudagraph_dispatcher
        if self.use_cuda_graph and dispatcher.cudagraph_mode.has_piecewise_cudagraphs():
            size = (self.compilation_config.max_cudagraph_capture_size, self.hidden_size)
            self._piecewise = PiecewiseInputs(self.core.buffers.states.new_zeros(size), torch.int32)

    def _build_drafter(self, group: int) -> None:
        runner, model = self.runner, self._draft_model
        target = batch.target_buffers(runner, group)
        sizes = Sizes(
            num_positions=self.num_speculative_tokens,
            verify_width=runner.decode_threshold,
            max_model_len=runner.max_model_len,
            vocab_size=runner.input_batch.vocab_size,
            layout=batch.kv_layout(runner, group),
            window=self.options.draft_window,
        )
        split_padding = 2 * runner.max_num_reqs if runner.pcp_size > 1 else 0
        capacity = Shape(runner.max_num_tokens + split_padding, runner.max_num_reqs)
        widths = (target.block_tables[0].shape[1], model.state_width)
        buffers = DraftBuffers.allocate(sizes, capacity, *widths, self.dtype, self.device)
        audited = self.read_by_graphs if self.options.audit else None
        turns = runner.mrope_positions.gpu if runner.uses_mrope else None
        hosted = self._ranks.spread(rotary.under_target(model, turns, buffers, self.uses_mrope))
        self.core = Drafter(buffers, target, hosted, model.token_choice(), self._lookup, audited)

    def read_by_graphs(self) -> dict[str, object]:
        return {
            "inputs": batch.target_buffers(self.runner, self.kv_cache_gid),
            "weights": dict([*self.model.named_parameters(), *self.model.named_buffers()]),
            "kv_cache": [layer.kv_cache for layer in self._layers.by_name.values()],  # type: ignore[attr-defined]
        }

    @torch.inference_mode()
    def dummy_run(
        self,
        num_tokens: int,
        num_reqs: int,
        aclgraph_runtime_mode: CUDAGraphMode = CUDAGraphMode.NONE,
        is_profile: bool = False,
        **unused: object,
    ) -> None:
        runner = self.runner
        shape = Shape(num_tokens, min(num_reqs, runner.max_num_reqs))
        mode = aclgraph_runtime_mode if self.use_cuda_graph else CUDAGraphMode.NONE
        is_graph, passes = mode == CUDAGraphMode.FULL, self.num_speculative_tokens
        scope = StepScope(self._ranks, mode, self._piecewise, is_profile)
        # As in the runner's own dummy runs, only a decode has attention.
        is_decode = shape.rows == shape.reqs * runner.decode_threshold and not is_profile
        attends = is_graph or (is_decode and mode != CUDAGraphMode.PIECEWISE)
        setting = Setting(scope, StepAttention(self._layers, scope) if attends else None, passes)
        if is_graph and not self.core.has_captured(shape, passes):
            self.core.capture(shape, setting, self._uses_bounds)
        else:
            self.core.dummy_run(shape, setting, self._uses_bounds, shape if is_graph else None)

    def propose_for_runner(
        self,
        sampled: Tensor,
        _sampling: object,
        scheduled: ScheduledStep,
        _verified: object,
        target_metadata: AscendCommonAttentionMetadata,
        _positions: object,
        _num_tokens: int,
        last_states: Tensor,
        aux_states: Sequence[Tensor] | None,
        _sampled_states: object,
        target_graph: BatchDescriptor,
    ) -> Tensor:
        """A step. It takes the place of the runner's `propose_draft_token_ids`."""
        start, runner, drafter = time.perf_counter(), self.runner, self.core
        plan = batch.step_plan(runner).within_window(drafter.sizes)
        if self._slots:
            is_default = self.options.lookup is None
            slots = batch.request_slots(runner, scheduled, plan, self._slots, is_default)
            plan = replace(plan, slots=slots)
        drafter.buffers.upload(plan)
        gained = drafter.buffers.accept(sampled, drafter.sizes.vocab_size)
        runner._copy_valid_sampled_token_count(*gained)

        states = batch.RunnerStates.of(runner, plan, drafter.sizes, last_states, aux_states)
        mode = CUDAGraphMode.PIECEWISE if self._piecewise else CUDAGraphMode.NONE
        scope = StepScope(self._ranks, mode, self._piecewise)
        attention = StepAttention(self._layers, scope, target_metadata)
        setting = Setting(scope, attention, self.num_speculative_tokens)
        counts = None if self._uses_bounds else batch.valid_counts_cpu(runner, plan)
        drafts = drafter.draft(plan, states, setting, batch.decode_shape(target_graph), counts)
        drafter.stats.host_seconds += time.perf_counter() - start
        return drafts
