"""The drafter's place in runner V2. Loading, weight sharing and the draft's KV are the host's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn
from vllm.config import CUDAGraphMode, VllmConfig, get_layers_from_vllm_config
from vllm.distributed.parallel_state import graph_capture
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.worker.gpu.dp_utils import DPSyncState
from vllm_ascend.utils import lmhead_tp_enable
from vllm_ascend.worker.v2.spec_decode.eagle.speculator import AscendEagleSpeculator
from vllm_ascend.worker.v2.spec_decode.mtp.speculator import AscendMTPSpeculator
from vllm_ascend.worker.v2.spec_decode.target_dependent_ar.speculator import (
    AscendTargetDependentARSpeculator,
)
from vllm_ascend.worker.v2.utils import communicator_switch

from ascend_spec.config import Options
from ascend_spec.core.buffers import DraftBuffers, TargetBuffers
from ascend_spec.core.drafter import Drafter
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.lookup import Lookup
from ascend_spec.core.seams import Setting, TokenChoice
from ascend_spec.core.step import Shape, Sizes
from ascend_spec.families import Family
from ascend_spec.hosts.common import pair, rotary
from ascend_spec.hosts.common.padding import PiecewiseInputs, WithASharedHead
from ascend_spec.hosts.v2 import batch, graphs
from ascend_spec.hosts.v2.attention import Metadata
from ascend_spec.hosts.v2.host_types import Batch, Runner
from ascend_spec.hosts.v2.images import ReadsImages
from ascend_spec.hosts.v2.layers import CacheGroups, DraftLayers, StepAttention
from ascend_spec.hosts.v2.sampled import Sampled
from ascend_spec.hosts.v2.scope import Agreed, StepScope, Surroundings
from ascend_spec.hosts.v2.widths import Widths

_USUAL_BLOCK = 128


class Speculator(AscendTargetDependentARSpeculator):
    """Translates between the runner and the core, and decides nothing."""

    runner: Runner  # set once that is built
    lookup: Lookup | None  # likewise
    widths: Widths | None = None  # likewise, with the option `adaptive`
    core: Drafter
    supports_mm_inputs: bool
    _images: ReadsImages | None

    def __init__(self, vllm_config: VllmConfig, device: torch.device) -> None:
        super().__init__(vllm_config, device)
        del self.hidden_states  # the stock loop's large buffer
        self.options = Options.parse(vllm_config.additional_config)
        self._uses_bounds = not self.options.wait_for_lengths
        self._around = Surroundings(self.vllm_config, self.draft_vllm_config)
        decode_rows = self.max_num_reqs * (self.num_speculative_steps + 1)
        self._most_rows = max(self.max_num_tokens, decode_rows)

    # Set-up, in the order of the runner's calls.

    def load_model(self, target_model: nn.Module) -> None:
        super().load_model(target_model)
        self._draft_model = pair.family_of(self.vllm_config)[0](self.model)
        self.supports_mm_inputs = self.supports_mm_inputs and self.method == "mtp"
        self.inputs_embeds = self._images = None  # the other drafts read ids alone
        if self.supports_mm_inputs:
            size = (self._most_rows, self.hidden_size)
            embeds = torch.zeros(size, dtype=self.dtype, device=self.device)
            self._images = ReadsImages(self._draft_model, embeds)
            self._draft_model = cast("Family", self._images)
        # Provisional: memory profiling comes before the KV cache.
        size = (self.max_num_reqs, -(-self.max_model_len // _USUAL_BLOCK))
        tables = (torch.zeros(size, dtype=torch.int32, device=self.device),)
        has_mrope = self.vllm_config.model_config.uses_mrope
        turns = tables[0].new_zeros(3, self.max_num_tokens) if has_mrope else None
        self._build_drafter(self._target_buffers(tables), _USUAL_BLOCK, turns)

    def set_attn(self, *cache: Any, **sizes: Any) -> None:
        super().set_attn(*cache, **sizes)
        self._cache = CacheGroups(self.runner, [g for groups in self.attn_groups for g in groups])
        target = self._target_buffers(self._cache.tables())
        if any(group.kernel_block_size for group in self._cache.groups):
            target = replace(target, refresh_tables=self._cache.tables)
        del self.core
        self._build_drafter(target, self._cache.block_size, self._target_turns())
        layers = get_layers_from_vllm_config(self.vllm_config, AttentionLayerBase)
        own = {name: layers[name] for name in sorted(self.draft_attn_layer_names)}
        self._layers = DraftLayers(self.runner, own, self._cache, self.core)
        self._around = replace(self._around, pcp=self.pcp_manager)

    def _target_buffers(self, tables: tuple[Tensor, ...]) -> TargetBuffers:
        runner = self.runner
        return TargetBuffers(runner.input_buffers.input_ids, tables, batch.stored_outcome(runner))

    def _target_turns(self) -> Tensor | None:
        state = getattr(self.runner.model_state, "rope_state", None)
        return state.positions if state else None

    def _build_drafter(self, target: TargetBuffers, block_size: int, turns: Tensor | None) -> None:
        model, positions = self._draft_model, self.num_speculative_steps
        sizes = Sizes(
            num_positions=positions,
            verify_width=positions + 1,
            max_model_len=self.max_model_len,
            vocab_size=self.vllm_config.model_config.get_vocab_size(),
            layout=KVLayout(block_size),
            window=self.options.draft_window,
        )
        widths = (target.block_tables[0].shape[1], model.state_width)
        capacity = Shape(self._most_rows, self.max_num_reqs)
        buffers = DraftBuffers.allocate(sizes, capacity, *widths, self.dtype, self.device)
        hosted = rotary.under_target(model, turns, buffers, self.draft_model_config.uses_mrope)
        if lmhead_tp_enable():
            hosted = WithASharedHead(hosted, self.max_num_reqs)
        audited = self.read_by_graphs if self.options.audit else None
        choose = self._token_choice(buffers)
        self.core = Drafter(buffers, target, hosted, choose, self.lookup, audited)

    def _token_choice(self, buffers: DraftBuffers) -> TokenChoice:
        if not self.use_draft_logits:
            return self._draft_model.token_choice()
        numbers = torch.arange(self.num_speculative_steps, device=self.device)
        return Sampled(self, buffers, numbers, getattr(self.model, "draft_id_to_target_id", None))

    def compute_draft_logits(self, logits: Tensor, position: int) -> Tensor:
        """The host's draw asks for them here, and is handed the core's in place of states."""
        return logits

    def read_by_graphs(self) -> dict[str, object]:
        runner = self.runner
        return {
            "inputs": [runner.input_buffers.input_ids, batch.stored_outcome(runner)],
            "turns": self._target_turns(),
            "blocks": runner.block_tables.input_block_tables,
            "draws": [self.temperature, self.seeds, self.draft_logits and self.draft_logits.values],
            "weights": dict([*self.model.named_parameters(), *self.model.named_buffers()]),
            "kv_cache": [layer.kv_cache for layer in self._layers.by_name.values()],
        }

    def init_cudagraph_manager(self, cudagraph_mode: CUDAGraphMode) -> None:
        """The core keeps its own graphs."""

    @torch.inference_mode()
    def capture(self) -> None:
        if self.speculative_config.enforce_eager:
            return
        with communicator_switch(), graph_capture(self.device):
            self._capture_pieces(graphs.piecewise_sizes(self.runner))
            for shape, passes in graphs.decodes(self.runner, self._around, self.widths):
                self.capture_decodes(shape, passes)

    def _capture_pieces(self, sizes: set[int]) -> None:
        """vLLM's compiled model captures them itself, the first time that it runs with a size."""
        if not sizes:
            return
        hidden = self.core.buffers.states.new_zeros(max(sizes), self.hidden_size)
        inputs = PiecewiseInputs(hidden, torch.int64)
        captured = replace(self._around, piecewise=inputs, piecewise_sizes=sizes)
        for rows in sorted(sizes, reverse=True):
            for around in (self._around, captured):  # the first warms up
                scope = StepScope(around, Agreed(None, 1, [rows] * self.dp_size), False, True)
                self.core.dummy_run(Shape(rows, 1), Setting(scope, None, 0), self._uses_bounds)
        self._around = captured

    def capture_decodes(self, shape: Shape, passes: int) -> None:
        agreed = Agreed(shape.width, shape.reqs, [shape.rows] * self.dp_size, is_even=False)
        scope = StepScope(self._around, agreed, is_real=False, is_set_up=True)
        setting = Setting(scope, StepAttention(self._layers, scope), passes)
        for run in (self.core.dummy_run, self.core.capture):  # the first warms up
            run(shape, setting, self._uses_bounds)

    # A step.

    @torch.inference_mode()
    def propose(
        self,
        input_batch: Batch,
        attn_metadata: Mapping[str, Metadata] | None,
        slot_mappings: object,
        last_hidden_states: Tensor,
        aux_hidden_states: Sequence[Tensor] | None,
        *outcome: Tensor,
        dp_sync_state: DPSyncState | None = None,
        dummy_run: bool = False,
        **step: Any,
    ) -> Tensor | None:
        """The core reads the outcome where the runner has stored it."""
        agreed = Agreed.of(self._around, input_batch, len(last_hidden_states), dp_sync_state)
        scope = StepScope(self._around, agreed, is_real=not dummy_run)
        if dummy_run:
            skips = dp_sync_state is not None and dp_sync_state.skip_drafts
            self._dummy_run(input_batch, len(last_hidden_states), agreed, scope, skips)
            return None
        core = self.core
        plan = batch.step_plan(input_batch).within_window(core.sizes)
        core.buffers.upload(plan)
        self._prepare_the_rest(input_batch, *outcome[-2:])
        rows = scope.own_target_rows(Shape(plan.num_rows, plan.num_reqs))
        states = batch.RunnerStates(aux_hidden_states or [last_hidden_states], rows)
        attention = StepAttention(self._layers, scope, None if agreed.width else attn_metadata)
        setting = Setting(scope, attention, self._passes(step["num_speculative_tokens"]))
        counts = None if self._uses_bounds else batch.await_valid_counts(self.runner, plan)
        has_images = self._images and self._images.show(step["mm_inputs"], scope.own_first_rows)
        # No graph reads images. But data-parallel ranks must choose alike.
        decodes = None if has_images and self.dp_size == 1 else agreed.decodes
        return core.draft(plan, states, setting, decodes, counts)

    def _passes(self, drafts: int) -> int:
        """Fewer than the drafts, if the lookup is to fill the rest."""
        return min(drafts, (self.widths and self.widths.passes) or drafts)

    def _prepare_the_rest(self, whole: Batch, temperature: Tensor, seeds: Tensor) -> None:
        """What only some launches read, and the runner does not keep at one address."""
        if self.use_draft_logits:
            self.temperature.copy_(temperature)
            self.seeds.copy_(seeds)
        if self.pcp_manager and self._target_turns() is not None:  # they are of this rank's rows
            prompts = self.runner.req_states.prefill_len.gpu
            self.runner.model_state.rope_state.prepare_positions(
                whole.idx_mapping, whole.query_start_loc, prompts, whole.positions
            )

    def _dummy_run(
        self, dummy: Batch, rows: int, agreed: Agreed, scope: StepScope, skips: bool
    ) -> None:
        """It needs no attention, unless it replays the graph that the busy ranks do."""
        reqs = min(dummy.num_reqs, agreed.reqs)
        shape = Shape(reqs * agreed.width if agreed.width else rows, reqs)
        passes = 0 if skips else self.num_speculative_steps
        self.core.dummy_run(shape, Setting(scope, None, passes), self._uses_bounds, agreed.decodes)


class EagleSpeculator(Speculator, AscendEagleSpeculator):
    pass


class MtpSpeculator(Speculator, AscendMTPSpeculator):
    pass
