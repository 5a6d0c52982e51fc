"""The drafter that vllm-ascend's runner calls. Loading and weight sharing are the stock class's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode
from vllm.logger import logger
from vllm_ascend.ascend_forward_context import set_ascend_forward_context
from vllm_ascend.spec_decode.eagle_proposer import AscendEagleProposer

from ascend_spec.core.buffers import DraftBuffers
from ascend_spec.core.lengths import HostLengths
from ascend_spec.core.loop import DraftLoop
from ascend_spec.core.plan import Shape, StepPlan
from ascend_spec.hosts.v1 import batch, fixes, support
from ascend_spec.hosts.v1.attention import PagedAttention
from ascend_spec.hosts.v1.context_parallel import ShardedAttention, own_rows
from ascend_spec.hosts.v1.draft_graph import DraftGraph
from ascend_spec.hosts.v1.draft_model import DRAFT_BY_METHOD, MetadataSource
from ascend_spec.hosts.v1.piecewise import PiecewiseInputs


class AscendSpecProposer(AscendEagleProposer):
    def __init__(self, vllm_config: Any, device: torch.device, runner: Any) -> None:
        super().__init__(vllm_config, device, runner)
        del self.inputs_embeds, self.hidden_states  # the stock class's two large buffers
        self._plan = StepPlan.idle()
        self._graphs: dict[Shape, DraftGraph] = {}
        self._method = DRAFT_BY_METHOD[self.method]
        # None until there is a KV cache.
        self._attention: PagedAttention | ShardedAttention | None = None
        self._piecewise: PiecewiseInputs | None = None
        self._steps = {"graph_replays": 0, "eager_steps": 0}
        logger.info("Drafting with ascend-spec, %d positions.", self.num_speculative_tokens)

    def stats(self) -> dict[str, int]:
        return {**self._steps, "graphs": len(self._graphs)}

    # Set-up, in the order of the runner's calls.

    def load_model(self, model: torch.nn.Module) -> None:
        config = self.draft_model_config.hf_config
        if support.rotary_is_extensible(config):  # the draft is run at the target's positions
            config.max_position_embeddings = max(config.max_position_embeddings, self.max_model_len)
        super().load_model(model)
        self._allocate(group=0)  # provisional: memory profiling comes before the KV cache

    def initialize_attn_backend(self, kv_cache_config: Any, kernel_block_sizes: Any = None) -> None:
        super().initialize_attn_backend(kv_cache_config, kernel_block_sizes)
        del self.loop
        self._allocate(self.kv_cache_gid)
        fixes.apply_to_runner(self.runner)
        if self.runner.use_cp:
            builder = self.draft_attn_groups[0].get_metadata_builder()
            self._attention = ShardedAttention(self.runner, builder, self.loop.layout)
        else:
            self._attention = PagedAttention(self.attn_mask_builder.get_splitfuse_attn_mask())
        dispatcher = self.runner.cudagraph_dispatcher
        if self.use_cuda_graph and dispatcher.cudagraph_mode.has_piecewise_cudagraphs():
            max_rows = self.compilation_config.max_cudagraph_capture_size
            self._piecewise = PiecewiseInputs(dispatcher, max_rows, self.loop.buffers.hidden)

    def _allocate(self, group: int) -> None:
        runner = self.runner
        target, layout = batch.target_buffers(runner, group), batch.kv_layout(runner, group)
        split_padding = 2 * runner.max_num_reqs if layout.pcp_size > 1 else 0
        buffers = DraftBuffers.allocate(
            self.num_speculative_tokens,
            Shape(runner.max_num_tokens + split_padding, runner.max_num_reqs),
            table_width=target.block_table.shape[1],
            pcp_size=layout.pcp_size,
            hidden_size=self.hidden_size,
            dtype=self.dtype,
            device=self.device,
        )
        self.loop: DraftLoop = DraftLoop(buffers, target, layout)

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
        decode_shaped = shape.rows == shape.reqs * self.decode_threshold
        attends = decode_shaped and not is_profile and mode != CUDAGraphMode.PIECEWISE
        metadata_at = self._metadata_source(plan, shape) if attends else lambda position: None
        self.loop.upload(plan)
        with self._forward_context(shape, live_rows=0, mode=mode, in_profile_run=is_profile):
            if is_profile and self.runner.use_aux_hidden_state_outputs:
                width = self.model.model.fc_input_size
                self._take_hidden_states(self.loop.buffers.hidden.new_zeros(shape.rows, width))
            if mode == CUDAGraphMode.FULL and shape not in self._graphs:
                self._capture(shape, metadata_at)
            else:
                self._draft(plan, shape, mode, metadata_at)

    def _capture(self, shape: Shape, metadata_at: MetadataSource) -> None:
        draft = partial(self.loop.run, self._method(self.model, metadata_at), shape)
        backend = self.draft_attn_groups[0].backend
        self._graphs[shape] = DraftGraph(
            draft, shape, self.num_speculative_tokens, backend, self.runner
        )

    # A step, in the order of the runner's calls.

    def prepare_next_token_ids_padded(
        self, sampled_token_ids: Tensor, requests: Any, input_batch: Any, *unused: Any
    ) -> tuple[Tensor, Tensor]:
        self._plan = batch.step_plan(self.runner)
        self.loop.upload(self._plan)
        self.loop.accept(sampled_token_ids, input_batch.vocab_size, self.runner.max_model_len)
        buffers, count = self.loop.buffers, self._plan.num_reqs
        return buffers.next_ids[:count], buffers.valid_counts[:count]

    def prepare_inputs_padded(
        self, common_attn_metadata: Any, *unused: Any
    ) -> tuple[Any, slice, None, None]:
        """The kernels have the rest. The runner indexes with the slice, and so gets views."""
        return common_attn_metadata, slice(int(self._plan.scheduled.sum())), None, None

    def _propose(
        self,
        *,
        target_hidden_states: Tensor,
        common_attn_metadata: Any,
        target_model_batch_desc: Any,
        **unused: Any,
    ) -> Tensor:
        plan = self._plan
        rows = int(plan.local_rows.sum())
        mode, shape = self._dispatch(Shape(rows, plan.num_reqs), target_model_batch_desc.uniform)
        if self.pcp_size > 1:
            target_hidden_states = own_rows(target_hidden_states, plan, self.loop.layout)
        with self._forward_context(shape, live_rows=rows, mode=mode):
            self._take_hidden_states(target_hidden_states)
            self._draft(plan, shape, mode, self._metadata_source(plan, shape, common_attn_metadata))
        self._steps["graph_replays" if mode == CUDAGraphMode.FULL else "eager_steps"] += 1
        return self.loop.publish(plan.num_reqs)

    def _dispatch(self, live: Shape, uniform_decode: bool) -> tuple[CUDAGraphMode, Shape]:
        if self._graphs and uniform_decode:
            mode, padded = self.runner.cudagraph_dispatcher.dispatch(live.rows, uniform_decode=True)
            if mode == CUDAGraphMode.FULL:
                return mode, Shape(padded.num_tokens, padded.num_reqs)
        return CUDAGraphMode.PIECEWISE if self._piecewise else CUDAGraphMode.NONE, live

    def _take_hidden_states(self, target_states: Tensor) -> None:
        """Outside the graph: the target's outputs lie in the pool that the graph will overwrite."""
        combined = self._method.first_states(self.model, target_states)
        self.loop.buffers.hidden[: len(combined)].copy_(combined)

    def _draft(
        self, plan: StepPlan, shape: Shape, mode: CUDAGraphMode, metadata_at: MetadataSource
    ) -> None:
        if mode == CUDAGraphMode.FULL:
            self._graphs[shape].replay(metadata_at)
        else:
            piecewise = self._piecewise if mode == CUDAGraphMode.PIECEWISE else None
            model = self._method(self.model, metadata_at, piecewise)
            self.loop.run(model, shape, split_prefill=bool(plan.half_rows.any()))

    def _metadata_source(self, plan: StepPlan, shape: Shape, common: Any = None) -> MetadataSource:
        fetch_valid_counts = partial(batch.valid_counts_cpu, self.runner, plan)
        lengths = HostLengths(plan, shape, self.runner.max_model_len, fetch_valid_counts)

        def metadata_at(position: int) -> dict[str, Any]:
            assert self._attention is not None
            views = self.loop.buffers.views(position, shape)
            metadata = self._attention.metadata(position, views, lengths, common)
            return dict.fromkeys(self.attn_layer_names, metadata)

        return metadata_at

    @contextmanager
    def _forward_context(
        self, shape: Shape, live_rows: int, mode: CUDAGraphMode, in_profile_run: bool = False
    ) -> Iterator[None]:
        # Every data-parallel rank makes this call once a step, busy or idle. The draft is dense
        # and has no collective across them, so it need not be padded to the agreed size.
        agreed, across_ranks, _ = self.runner._sync_metadata_across_dp(
            shape.rows, is_draft_model=True
        )
        with set_ascend_forward_context(
            None,
            self.vllm_config,
            num_tokens=agreed,
            num_tokens_across_dp=across_ranks,
            num_actual_tokens=live_rows,
            in_profile_run=in_profile_run,
            aclgraph_runtime_mode=mode,
            is_draft_model=True,
        ):
            yield
