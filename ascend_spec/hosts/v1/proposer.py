"""The drafter that vllm-ascend's runner calls. Loading and weight sharing are the stock class's."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode, get_layers_from_vllm_config
from vllm.logger import logger
from vllm.model_executor.layers.attention import Attention as AttentionLayer
from vllm_ascend.ascend_forward_context import set_ascend_forward_context
from vllm_ascend.spec_decode.eagle_proposer import AscendEagleProposer

from ascend_spec.config import Options
from ascend_spec.core.buffers import DraftBuffers
from ascend_spec.core.drafter import DraftLoop
from ascend_spec.core.key_lengths import HostLengths
from ascend_spec.core.stats import DraftStats, timed
from ascend_spec.core.step import Shape, StepPlan
from ascend_spec.hosts.v1 import batch, draft_config, fixes, greedy_verify
from ascend_spec.hosts.v1.attention.context_parallel import ShardedAttention, own_rows
from ascend_spec.hosts.v1.attention.gqa import Attention, PagedAttention, StepAttention
from ascend_spec.hosts.v1.draft_graph import DraftGraph
from ascend_spec.hosts.v1.draft_model import DRAFT_BY_METHOD
from ascend_spec.hosts.v1.piecewise import PiecewiseInputs
from ascend_spec_graph.audit import AddressAudit


class AscendSpecProposer(AscendEagleProposer):
    def __init__(self, vllm_config: Any, device: torch.device, runner: Any) -> None:
        super().__init__(vllm_config, device, runner)
        del self.inputs_embeds, self.hidden_states  # the stock class's two large buffers
        self.options = Options.parse(vllm_config.additional_config)
        self.stats = DraftStats()
        self._method = DRAFT_BY_METHOD[self.method]
        self._plan = StepPlan.idle()
        self._graphs: dict[Shape, DraftGraph] = {}
        self._audits: dict[Shape, AddressAudit] = {}
        self._piecewise: PiecewiseInputs | None = None
        # Under sync scheduling, the host has the counts anyway.
        self._uses_bounds = self.use_async_scheduling and not self.options.wait_for_lengths
        logger.info("Drafting with ascend-spec, %d positions.", self.num_speculative_tokens)

    # Set-up, in the order of the runner's calls.

    def load_model(self, model: torch.nn.Module) -> None:
        draft_config.complete(self.draft_model_config, self.max_model_len)
        super().load_model(model)
        self._allocate(group=0)  # provisional: memory profiling comes before the KV cache

    def initialize_attn_backend(self, kv_cache_config: Any, kernel_block_sizes: Any = None) -> None:
        super().initialize_attn_backend(kv_cache_config, kernel_block_sizes)
        del self.loop
        self._allocate(self.kv_cache_gid)
        fixes.apply_to_runner(self.runner)
        greedy_verify.apply_to_runner(self.runner)
        layers = get_layers_from_vllm_config(self.vllm_config, AttentionLayer)
        self._layers = [layers[name] for name in self.attn_layer_names]
        self._attention = self._choose_attention()
        dispatcher = self.runner.cudagraph_dispatcher
        if self.use_cuda_graph and dispatcher.cudagraph_mode.has_piecewise_cudagraphs():
            size = (self.compilation_config.max_cudagraph_capture_size, self.hidden_size)
            self._piecewise = PiecewiseInputs(dispatcher, self.loop.buffers.states.new_zeros(size))

    def _allocate(self, group: int) -> None:
        runner = self.runner
        target, layout = batch.target_buffers(runner, group), batch.kv_layout(runner, group)
        split_padding = 2 * runner.max_num_reqs if layout.pcp_size > 1 else 0
        combines = runner.use_aux_hidden_state_outputs
        buffers = DraftBuffers.allocate(
            self.num_speculative_tokens,
            Shape(runner.max_num_tokens + split_padding, runner.max_num_reqs),
            table_width=target.block_table.shape[1],
            pcp_size=layout.pcp_size,
            state_width=self.model.model.fc_input_size if combines else self.hidden_size,
            dtype=self.dtype,
            device=self.device,
        )
        self.loop: DraftLoop = DraftLoop(buffers, target, layout, runner.max_model_len)

    def _choose_attention(self) -> Attention:
        if not self.runner.use_cp:
            return PagedAttention(self.attn_mask_builder, [layer.impl for layer in self._layers])
        builder = self.draft_attn_groups[0].get_metadata_builder()
        windowed = self.options.draft_window is not None
        return ShardedAttention(self.runner, builder, self.loop, windowed, self._uses_bounds)

    @torch.inference_mode()
    def dummy_run(
        self,
        num_tokens: int,
        num_reqs: int,
        aclgraph_runtime_mode: CUDAGraphMode = CUDAGraphMode.NONE,
        is_profile: bool = False,
        **unused: Any,
    ) -> None:
        """Profiling, warm-up, capture and idle data-parallel steps: a step with no request."""
        plan, shape = StepPlan.idle(), Shape(num_tokens, min(num_reqs, self.runner.max_num_reqs))
        mode = aclgraph_runtime_mode if self.use_cuda_graph else CUDAGraphMode.NONE
        self.loop.upload(plan)
        if mode != CUDAGraphMode.FULL:
            decode_shaped = shape.rows == shape.reqs * self.decode_threshold
            attends = decode_shaped and not is_profile and mode != CUDAGraphMode.PIECEWISE
            attention = self._step_attention(plan, shape) if attends else None
            states = self.loop.buffers.states
            states = states.new_zeros(shape.rows, states.shape[1])
            self._run(plan, shape, mode, attention, states, is_profile)
        elif shape in self._graphs:
            self._replay(shape, self._step_attention(plan, shape))
        else:
            self._capture(shape, self._step_attention(plan, shape))

    def _capture(self, shape: Shape, attention: StepAttention) -> None:
        states = self.loop.buffers.states[: shape.rows]
        draft = partial(self.loop.run, self._method(self.model, attention), shape, states)
        backend = self.draft_attn_groups[0].backend
        with self._forward_context(shape, live_rows=0, mode=CUDAGraphMode.FULL):
            self._graphs[shape] = DraftGraph(draft, attention, backend, self.runner)
        self.stats.replays_by_size[shape.rows] += 0
        if self.options.audit:
            self._audits[shape] = AddressAudit(self._read_by_graph(attention))

    # A step, in the order of the runner's calls.

    @timed
    def prepare_next_token_ids_padded(
        self, sampled_token_ids: Tensor, requests: Any, input_batch: Any, *unused: Any
    ) -> tuple[Tensor, Tensor]:
        self._plan = batch.step_plan(self.runner, self.options.draft_window, self.loop.layout.span)
        self.loop.upload(self._plan)
        self.loop.accept(sampled_token_ids, input_batch.vocab_size)
        own = self.loop.buffers.for_batch(self._plan.num_reqs)
        return own.next_ids, own.valid_counts

    def prepare_inputs_padded(
        self, common_attn_metadata: Any, *unused: Any
    ) -> tuple[Any, slice, None, None]:
        """The kernels have the rest. The runner indexes with the slice, and so gets views."""
        return common_attn_metadata, slice(int(self._plan.scheduled.sum())), None, None

    @timed
    def _propose(
        self,
        *,
        target_hidden_states: Tensor,
        common_attn_metadata: Any,
        target_model_batch_desc: Any,
        **unused: Any,
    ) -> Tensor:
        plan, states = self._plan, target_hidden_states
        live = Shape(plan.num_rows, plan.num_reqs)
        mode, shape = self._dispatch(live, target_model_batch_desc)
        attention = self._step_attention(plan, shape, common_attn_metadata)
        if mode == CUDAGraphMode.FULL:
            self.loop.stage(states, plan.num_reqs)
            self._replay(shape, attention)
            self.stats.replays_by_size[shape.rows] += 1
        else:
            own = own_rows(states, plan, self.loop.layout) if self.pcp_size > 1 else states
            self._run(plan, shape, mode, attention, own)
            self.stats.eager_steps += 1
        return self.loop.publish(plan.num_reqs)

    def _dispatch(self, live: Shape, target: Any) -> tuple[CUDAGraphMode, Shape]:
        """A step that replayed the target's decode graph replays ours of the same size."""
        if target.uniform and (padded := Shape(target.num_tokens, target.num_reqs)) in self._graphs:
            return CUDAGraphMode.FULL, padded
        return CUDAGraphMode.PIECEWISE if self._piecewise else CUDAGraphMode.NONE, live

    def _step_attention(self, plan: StepPlan, shape: Shape, common: Any = None) -> StepAttention:
        loop = self.loop
        counts = None if self._uses_bounds else batch.valid_counts_cpu(self.runner, plan)
        sizes = (self.num_speculative_tokens, loop.max_model_len, loop.layout.span)
        lengths = HostLengths(plan, shape, *sizes, counts)
        return StepAttention(self._attention, self.attn_layer_names, loop.buffers, lengths, common)

    def _replay(self, shape: Shape, attention: StepAttention) -> None:
        self._agree_across_ranks(shape)
        if self.options.audit:
            self._audits[shape].check(self._read_by_graph(attention))
        self._graphs[shape].replay(attention)

    def _run(
        self,
        plan: StepPlan,
        shape: Shape,
        mode: CUDAGraphMode,
        attention: StepAttention | None,
        states: Tensor,
        is_profile: bool = False,
    ) -> None:
        piecewise = self._piecewise if mode == CUDAGraphMode.PIECEWISE else None
        model = self._method(self.model, attention, piecewise)
        with self._forward_context(shape, plan.num_rows, mode, is_profile):
            self.loop.run(model, shape, states, plan.is_split)

    def _read_by_graph(self, attention: StepAttention) -> dict[str, Any]:
        positions = range(self.num_speculative_tokens)
        return {
            "buffers": self.loop.buffers,
            "runner": batch.target_buffers(self.runner, self.kv_cache_gid),
            "position": [attention.metadata(position) for position in positions],
            "weights": dict([*self.model.named_parameters(), *self.model.named_buffers()]),
            "kv_cache": [layer.kv_cache for layer in self._layers],
        }

    def _agree_across_ranks(self, shape: Shape) -> tuple[int, Tensor | None]:
        """Every data-parallel rank makes this call once a step, busy or idle.

        The draft is dense and has no collective across them, so it is not padded to the result.
        """
        return self.runner._sync_metadata_across_dp(shape.rows, is_draft_model=True)[:2]

    def _forward_context(
        self, shape: Shape, live_rows: int, mode: CUDAGraphMode, is_profile: bool = False
    ) -> Any:
        agreed, across_ranks = self._agree_across_ranks(shape)
        return set_ascend_forward_context(
            None,
            self.vllm_config,
            num_tokens=agreed,
            num_tokens_across_dp=across_ranks,
            num_actual_tokens=live_rows,
            in_profile_run=is_profile,
            aclgraph_runtime_mode=mode,
            is_draft_model=True,
        )
