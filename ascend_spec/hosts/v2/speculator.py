"""The host's speculator, with exact keys, the window, the lookup and the audit.

The host runs position 0 as its "prefill", and the later positions as its "decode". Each of the two
is one graph. Our device work lies inside them, and reads what one upload has brought.
"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from vllm.config import CUDAGraphMode, VllmConfig, get_layers_from_vllm_config
from vllm.logger import logger
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu.cudagraph_utils import BatchExecutionDescriptor
from vllm_ascend.worker.v2.spec_decode.eagle.speculator import AscendEagleSpeculator
from vllm_ascend.worker.v2.spec_decode.mtp.speculator import AscendMTPSpeculator
from vllm_ascend.worker.v2.spec_decode.target_dependent_ar.speculator import (
    AscendTargetDependentARSpeculator,
)

from ascend_spec.config import Options, UnsupportedSetup
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.stats import DraftStats
from ascend_spec.core.step import Sizes, StepPlan
from ascend_spec.hosts.common.loading import DraftLoading
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2 import attention, batch, split_graph
from ascend_spec.hosts.v2.host_types import Batch, Runner
from ascend_spec.hosts.v2.keys import DraftKeys
from ascend_spec.hosts.v2.lookup import SlotLookup
from ascend_spec.hosts.v2.step_table import StepTable
from ascend_spec_graph.audit import AddressAudit

_NO_REQUEST = np.zeros(0, dtype=np.int64)


class Speculator(AscendTargetDependentARSpeculator):
    runner: Runner  # set once that is built

    def __init__(self, vllm_config: VllmConfig, device: torch.device) -> None:
        super().__init__(vllm_config, device)
        self.options = options = Options.parse(vllm_config.additional_config)
        self.sizes = Sizes(
            num_positions=self.num_speculative_steps,
            verify_width=self.num_speculative_steps + 1,
            max_model_len=self.max_model_len,
            vocab_size=vllm_config.model_config.get_vocab_size(),
            layout=KVLayout(vllm_config.cache_config.block_size),  # until the cache exists
            window=options.draft_window,
            lookup=options.lookup,
        )
        self.table = StepTable(self.sizes, self.max_num_reqs, device)
        self.idx_mapping = self.table.on_device.slots.view(torch.int64)
        uses_bounds = not options.wait_for_lengths
        self.keys = DraftKeys(self.table.on_device, self.input_buffers.seq_lens, uses_bounds)
        self.stats = DraftStats()
        self.lookup: SlotLookup | None = None
        self._audit: AddressAudit | None = None
        self._replayed: list[BatchExecutionDescriptor] = []  # in this step
        logger.info("Drafting with ascend-spec, %d positions.", self.num_speculative_steps)

    # Set-up, in the order of the runner's calls.

    def load_draft_model(self, target_model: nn.Module, *layer_names: set[str]) -> nn.Module:
        loading = DraftLoading(self.vllm_config)
        with loading.watching():
            draft = super().load_draft_model(target_model, *layer_names)
        loading.finish(draft, target_model)
        return draft

    def load_model(self, target_model: nn.Module) -> None:
        super().load_model(target_model)
        if self.options.lookup:  # before vLLM sizes the KV cache
            self.lookup = SlotLookup(self.sizes, self.max_num_reqs, self.device)
            self.stats.by_source = self.lookup.counts

    def set_attn(self, *cache: object, **sizes: object) -> None:
        super().set_attn(*cache, **sizes)
        if self.attn_architecture not in attention.KINDS:
            raise UnsupportedSetup(
                f"ascend-spec does not support the draft's attention, {self.attn_backend.__name__}."
            )
        group = next(group for groups in self.attn_groups for group in groups)
        block_size = group.kernel_block_size or group.kv_cache_spec.block_size
        self.sizes = replace(self.sizes, layout=KVLayout(block_size))
        for layer in self._layers():
            attention.restrict(self.attn_architecture, layer.impl, self.keys)

    def init_cudagraph_manager(self, cudagraph_mode: CUDAGraphMode) -> None:
        # With data parallelism too, the ranks would have to agree on position 0's graph anew.
        is_split = self.pcp_manager is not None and self.dp_size == 1
        with split_graph.allowing_full_graphs() if is_split else nullcontext():
            super().init_cudagraph_manager(cudagraph_mode)
        if is_split:
            split_graph.follow_the_target(self.prefill_cudagraph_manager, self.pcp_manager)
        for graphs in (self.prefill_cudagraph_manager, self.decode_cudagraph_manager):
            around(graphs, "run_fullgraph", self._replay)

    def capture(self) -> None:
        self._begin(None)
        super().capture()
        self._audit = AddressAudit(self.read_by_graphs()) if self.options.audit else None
        self.reset_state()

    def reset_state(self) -> None:
        """The runner's warm-up requests count for nothing."""
        self.stats = DraftStats(by_source=self.stats.by_source)
        for graph in self.prefill_cudagraph_manager.graphs:
            self.stats.replays_by_size[graph.num_tokens] = 0
        if self.lookup:
            self.lookup.tallies.zero_()

    def update_max_model_len(self, max_model_len: int) -> None:
        super().update_max_model_len(max_model_len)
        self.sizes = replace(self.sizes, max_model_len=max_model_len)

    def _layers(self) -> list[AttentionLayerBase]:
        layers = get_layers_from_vllm_config(self.vllm_config, AttentionLayerBase)
        return [layers[name] for name in sorted(self.draft_attn_layer_names)]

    def read_by_graphs(self) -> dict[str, object]:
        inputs = [self.input_buffers, self.target_input_buffers]
        inputs += [self.pcp_manager.input_buffers] if self.pcp_manager else []
        return {
            "speculator": {name: own for name, own in vars(self).items() if torch.is_tensor(own)},
            "table": self.table.on_device,
            "lookup": self.lookup and vars(self.lookup),
            "inputs": [vars(buffers) for buffers in inputs],
            "sampled": self.runner.req_states.last_sampled_tokens,
            "blocks": [self.block_tables.input_block_tables, self.block_tables.slot_mappings],
            "weights": dict([*self.model.named_parameters(), *self.model.named_buffers()]),
            "kv_cache": [layer.kv_cache for layer in self._layers()],
        }

    # A step.

    def add_request(self, req_index: int, new_req_data: NewRequestData) -> None:
        if self.lookup:
            self.lookup.start(req_index, new_req_data.prefill_token_ids)

    def propose(self, input_batch: Batch, *args: object, **step: Any) -> Tensor:
        start, is_real = time.perf_counter(), not step.get("dummy_run")
        self._begin(input_batch if is_real else None)
        drafts = super().propose(input_batch, *args, **step)
        if is_real:
            if len(self._replayed) == (2 if step["num_speculative_tokens"] > 1 else 1):
                self.stats.replays_by_size[self._replayed[0].num_tokens] += 1
            else:
                self.stats.eager_steps += 1
            self.stats.host_seconds += time.perf_counter() - start
        return drafts

    def _begin(self, real: Batch | None) -> None:
        """A dummy run has no request: it writes no KV, and the lookup passes it by."""
        plan = StepPlan.idle() if real is None else batch.step_plan(real)
        self._slots = slots = _NO_REQUEST if real is None else real.idx_mapping_np
        staged = self.table.stage()
        staged.slots[:] = -1
        staged.slots.view(np.int64)[: len(slots)] = slots
        self.keys.begin(self.sizes, plan, self._requests_of_own_rows(), staged)
        if real is not None and self.lookup:
            plan.history_rows = self.lookup.place_slots(slots, batch.is_mid_prompt(real, plan))
            plan.write_table(staged.plan)
            staged.last_rows[: plan.num_reqs] = plan.row_ends - 1
        self.table.upload()
        self._replayed.clear()

    def _requests_of_own_rows(self) -> np.ndarray:
        """Under PCP, position 0 has some of the requests, and two rows for a prompt."""
        everyone = np.arange(len(self._slots))
        if self.pcp_manager is None or not len(everyone):
            return everyone
        by_slot = np.empty(self.max_num_reqs, dtype=np.int64)
        by_slot[self._slots] = everyone
        return by_slot[self.pcp_manager._local_batch.idx_mapping_np]

    def _copy_request_inputs(
        self, reqs: int, slots: Tensor, temperature: Tensor, seeds: Tensor, dummy_run: bool = False
    ) -> None:
        """The slots came with the upload, and greedy drafts read neither of the others."""
        if self.use_draft_logits:
            self.temperature.copy_(temperature)
            self.seeds.copy_(seeds)

    def _prefill(self, reqs: int, rows: int, *args: object, **kwargs: object) -> None:
        self.keys.position = 0
        if self.pcp_manager is not None and CUDAGraphMode.FULL in args[3:]:
            split = split_graph.FixedSplit(self.pcp_manager, reqs, rows)
            with patch.object(self, "pcp_manager", split):
                super()._prefill(reqs := split.all_reqs, rows, *args, **kwargs)
        else:
            super()._prefill(reqs, rows, *args, **kwargs)
        if self.lookup and self.num_speculative_steps == 1:
            self.lookup.choose(self, self.table.on_device, reqs)

    def running_positions(self) -> Tensor:
        """The buffer that the draft model reads its positions from, while it runs."""
        is_split = isinstance(self.pcp_manager, split_graph.FixedSplit)
        return (self.pcp_manager if is_split else self).input_buffers.positions

    def on_prefill_end(self, num_reqs: int) -> None:
        super().on_prefill_end(num_reqs)
        if self.pcp_manager is not None:
            self.pcp_manager.draft_prefill_batch = None  # a replay leaves it set

    def on_multi_step_decode_begin(self, num_reqs: int) -> None:
        super().on_multi_step_decode_begin(num_reqs)
        if self.options.wait_for_lengths and len(self._slots):  # position 0 runs meanwhile
            self.keys.count(batch.await_valid_counts(self.runner, self._slots, self.keys.plan))

    def _multi_step_decode(
        self, reqs: int, skip_attn: bool, graph: BatchExecutionDescriptor, *args: object
    ) -> None:
        self.keys.position = 0
        super()._multi_step_decode(reqs, skip_attn, graph, *args)
        if self.lookup and graph.cg_mode != CUDAGraphMode.FULL:  # else the graph has it
            self.lookup.choose(self, self.table.on_device, reqs)

    def _decode(self, *args: object) -> None:
        self.keys.position += 1
        super()._decode(*args)

    # A replay.

    def _replay(self, stock: Callable[..., object], graph: BatchExecutionDescriptor) -> object:
        if self._audit:
            self._audit.check(self.read_by_graphs())
        self._replayed.append(graph)
        return stock(graph)

    def build_draft_attn_metadatas(self, reqs: int, rows: int, is_first: bool) -> list[object]:
        """The host would build each later position's anew, and then use only the block table."""
        return super().build_draft_attn_metadatas(reqs, rows, is_first) if is_first else [None]

    def build_fia_params(
        self, reqs: int, metadata: dict[str, object], is_first: bool, **unused: object
    ) -> list[dict[str, object]]:
        if is_first:
            return [
                attention.task_parameters(layer, self.keys.lengths(0, attention.lengths_in(own)))
                for layer, own in metadata.items()
            ]
        later = [self.keys.later_lengths(at, reqs) for at in range(1, self.num_speculative_steps)]
        layers = self.draft_attn_layer_names
        return [attention.task_parameters(layer, each) for each in later for layer in layers]


class EagleSpeculator(Speculator, AscendEagleSpeculator):
    pass


class MtpSpeculator(Speculator, AscendMTPSpeculator):
    pass
