"""A block draft with no wait for the device: the option `"wait_for_lengths": false`.

The host's loop still drafts. Its attention gets the lengths that the CPU is sure of, and our kernel
adds the other keys.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
import torch_npu
from torch import Tensor
from vllm_ascend.attention.attention_mask import AttentionMaskBuilder
from vllm_ascend.attention.attention_v1 import (
    AscendAttentionBackendImpl,
    AscendMetadata,
    FIAParamProvider,
)
from vllm_ascend.attention.utils import AscendCommonAttentionMetadata
from vllm_ascend.compilation.updatable_graph import get_capture_resource, register_task

from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.common.layers import block_layers
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.builders import plain_builders
from ascend_spec.hosts.v2.host_types import Batch, Runner
from ascend_spec.ops.block_attention import BlockAttention, DeviceLengths
from ascend_spec.ops.block_case import BlockCase


class WithoutAWait:
    """Create it once the KV cache exists."""

    def __init__(self, runner: Runner) -> None:
        speculator, layers = runner.speculator, block_layers(runner)
        _refuse_unless_possible(runner, [layer.attn.impl for layer in layers])
        sizes = (speculator.num_query_per_req, speculator.num_speculative_steps)
        own = speculator.input_buffers
        self._lengths = DeviceLengths(runner.input_buffers.seq_lens, own.seq_lens, own.positions)
        self._mask = AttentionMaskBuilder(runner.device).get_splitfuse_attn_mask()
        self._verified = np.zeros(0, dtype=np.int32)  # L, in the step at hand
        cases = set()
        for layer in layers:
            backend = layer.attn.impl
            attention = BlockAttention(*sizes, backend.scale, layer.sliding_window, layer.causal)
            heads = (backend.num_heads, backend.num_kv_heads, backend.head_size)
            cases.add(BlockCase(attention, *heads, runner.dtype))
            backend.forward_impl = partial(self._attend, backend, attention)
        for case in cases:
            case.self_test()
        for builder in plain_builders(speculator.attn_groups):
            around(builder, "build", partial(self._build, attention))
        around(speculator, "propose", self._note_lengths)

    def _note_lengths(self, stock: Callable[..., Tensor], *args: Any, **step: Any) -> Tensor:
        batch: Batch = args[0] if args else step["input_batch"]
        self._verified = batch.seq_lens_np[: batch.num_reqs]
        return stock(*args, **step)

    def _build(
        self,
        attention: BlockAttention,
        stock: Callable[..., AscendMetadata],
        common_prefix_len: int,
        common_attn_metadata: AscendCommonAttentionMetadata,
        **how: object,
    ) -> AscendMetadata:
        own = copy(common_attn_metadata)
        verified = np.zeros(own.num_reqs, dtype=np.int32)
        verified[: len(self._verified)] = self._verified[: own.num_reqs]
        own.seq_lens = own._seq_lens_cpu = torch.from_numpy(attention.certain_keys(verified))
        return stock(common_prefix_len, own, **how)

    def _attend(
        self,
        backend: AscendAttentionBackendImpl,
        attention: BlockAttention,
        query: Tensor,
        *others: Any,
    ) -> Tensor:
        *_, metadata, output = others
        rows = metadata.actual_seq_lengths_q[-1]
        query, attended = query[:rows], output[:rows]
        log_sums = query.new_empty(rows, backend.num_heads, 1, dtype=torch.float32)
        call = self._call(backend, attention, query, metadata)
        size_it = partial(torch_npu._npu_fused_infer_attention_score_get_max_workspace, **call)
        call |= {"workspace": get_capture_resource(attention, size_it), "out": [attended, log_sums]}
        updates = FIAParamProvider(backend._layer_name, attention.window)
        register_task(torch_npu.npu_fused_infer_attention_score.out, call, updates)
        cache = (backend.key_cache, backend.value_cache, metadata.block_tables)
        attention.join(query, cache, self._lengths, attended, log_sums)
        return output

    def _call(
        self,
        backend: AscendAttentionBackendImpl,
        attention: BlockAttention,
        query: Tensor,
        metadata: AscendMetadata,
    ) -> dict[str, object]:
        keys, values, size = backend._get_kv_cache_view(backend.key_cache, backend.value_cache)
        return {
            **{"query": query, "key": keys, "value": values, "input_layout": "TND"},
            **{"block_table": metadata.block_tables, "block_size": size, "scale": backend.scale},
            **{"num_heads": backend.num_heads, "num_key_value_heads": backend.num_kv_heads},
            "actual_seq_lengths": metadata.actual_seq_lengths_q,
            "actual_seq_lengths_kv": metadata.seq_lens_list,
            "atten_mask": self._mask if attention.window else None,
            "softmax_lse_flag": True,
            **attention.band(),
        }


def _refuse_unless_possible(runner: Runner, backends: list[Any]) -> None:
    """What the config could not show."""
    obstacles = {
        "a runner that does not fetch the accepted counts": runner._can_skip_spec_cpu_length_sync(),
        "this attention backend or KV cache layout": any(
            type(own) is not AscendAttentionBackendImpl or own.use_bnsd_kv_cache for own in backends
        ),
    }
    for cause in (cause for cause, applies in obstacles.items() if applies):
        raise UnsupportedSetup(
            f'ascend-spec does not support the option "wait_for_lengths": false with {cause}. '
            "Leave the option out."
        )
