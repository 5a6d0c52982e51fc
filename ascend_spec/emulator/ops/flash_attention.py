"""`flash_attn_npu`: paged attention whose lengths lie on the device.

One op divides the work by those lengths. Here its result holds what it was made from, so that the
other can refuse a plan that is stale, or that is of another call.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ascend_spec.emulator.ops.kv_cache import gather_tokens
from ascend_spec.emulator.ops.registry import (
    HALF_TYPES,
    ContractError,
    define_call,
    require,
    unwritten,
)

_LARGEST_HEAD = 256
_PLAN_BYTES = 8


def _plan_of(starts: Tensor, lengths: Tensor, *settings: int) -> Tensor:
    digest = hash((*starts.tolist(), *lengths.tolist(), *settings))
    return torch.tensor([digest]).view(torch.uint8)


@dataclass(kw_only=True)
class _Planning:
    batch_size: int
    max_seqlen_q: int
    max_seqlen_k: int
    num_heads_q: int
    num_heads_kv: int
    headdim: int
    cache_seqlens: Tensor
    qkv_dtype: torch.dtype
    cu_seqlens_q: Tensor
    page_size: int
    causal: bool = False
    window_size: tuple[int, int] = (-1, -1)

    def check(self) -> None:
        starts, lengths = self.cu_seqlens_q, self.cache_seqlens
        require(starts.dtype == lengths.dtype == torch.int32, "the lengths must be int32")
        require(len(starts) - 1 == len(lengths) == self.batch_size, "one length a request")
        require(self.qkv_dtype in HALF_TYPES, "it takes float16 and bfloat16 alone")

    def meta(self) -> Tensor:
        return self.cache_seqlens.new_empty(_PLAN_BYTES, dtype=torch.uint8)

    def run(self) -> Tensor:
        starts, lengths = self.cu_seqlens_q, self.cache_seqlens
        require(starts.diff().max() <= self.max_seqlen_q, "a request exceeds max_seqlen_q")
        sizes = (self.num_heads_q, self.num_heads_kv, self.headdim, self.page_size)
        plan = (starts, lengths, *sizes, self.max_seqlen_k, self.causal, *self.window_size)
        return _plan_of(*plan)


@dataclass
class _Attention:
    q: Tensor  # [rows, heads, size]
    k_cache: Tensor  # [blocks, block size, KV heads, size]
    v_cache: Tensor
    cache_seqlens: Tensor
    page_table: Tensor
    cu_seqlens_q: Tensor
    max_seqlen_q: int
    softmax_scale: float
    scheduler_metadata: Tensor
    causal: bool = False
    window_size: tuple[int, int] = (-1, -1)

    def check(self) -> None:
        q, keys, values, table = self.q, self.k_cache, self.v_cache, self.page_table
        require(q.dtype == keys.dtype == values.dtype in HALF_TYPES, "one half type for all")
        require({x.stride(-1) for x in (q, keys, values, table)} == {1}, "a last axis has gaps")
        lists = (table, self.cu_seqlens_q, self.cache_seqlens)
        require({x.dtype for x in lists} == {torch.int32}, "the table and lengths must be int32")
        require(q.shape[2] == keys.shape[3] <= _LARGEST_HEAD, "heads can be of 256 at most")
        require(q.shape[1] % keys.shape[2] == 0, "KV heads must divide the query's")
        require(self.scheduler_metadata.dtype == torch.uint8, "scheduler_metadata must be bytes")

    def meta(self) -> Tensor:
        return self.q.new_empty(self.q.shape)

    def run(self) -> Tensor:
        """Rows of no request are not written."""
        starts, lengths = self._planned()
        output = unwritten(self.q.shape, self.q.dtype)
        for ids, start, end, length in zip(
            self.page_table.tolist(), starts, starts[1:], lengths, strict=False
        ):
            parts = [gather_tokens(cache, ids, length) for cache in (self.k_cache, self.v_cache)]
            output[start:end] = self._attend(self.q[start:end], *parts)
        return output

    def _planned(self) -> tuple[list[int], list[int]]:
        """The plan says how many requests there are. A graph's tensors may hold more."""
        _, block, kv_heads, size = self.k_cache.shape
        sizes = (self.q.shape[1], kv_heads, size, block, block * self.page_table.shape[1])
        for count in range(len(self.cache_seqlens), 0, -1):
            starts, lengths = self.cu_seqlens_q[: count + 1], self.cache_seqlens[:count]
            plan = _plan_of(starts, lengths, *sizes, self.causal, *self.window_size)
            if torch.equal(plan, self.scheduler_metadata):
                return starts.tolist(), lengths.tolist()
        raise ContractError("scheduler_metadata was made for other lengths or settings")

    def _attend(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """A row that sees no key gives 0."""
        offsets = torch.arange(len(keys)) - torch.arange(len(keys) - len(query), len(keys))[:, None]
        behind, ahead = (len(keys) + len(query) if side < 0 else side for side in self.window_size)
        hidden = (offsets < -behind) | (offsets > (0 if self.causal else ahead))
        grouped = query.float().unflatten(1, (keys.shape[1], -1))
        scores = torch.einsum("qhgd,thd->hgqt", grouped, keys.float()) * self.softmax_scale
        weights = scores.masked_fill(hidden, -torch.inf).softmax(-1).masked_fill(hidden, 0)
        return torch.einsum("hgqt,thd->qhgd", weights, values.float()).flatten(1, 2)


define_call(
    "flash_attn_npu::get_scheduler_metadata(*, int batch_size, int max_seqlen_q, int max_seqlen_k,"
    " int num_heads_q, int num_heads_kv, int headdim, Tensor cache_seqlens, ScalarType qkv_dtype,"
    " Tensor cu_seqlens_q, int page_size, bool causal=False, int[] window_size=[-1, -1],"
    " bool has_softcap=False, int num_splits=0) -> Tensor",
    _Planning,
)
define_call(
    "flash_attn_npu::flash_attn_with_kvcache(Tensor q, Tensor k_cache, Tensor v_cache, *,"
    " Tensor cache_seqlens, Tensor page_table, Tensor cu_seqlens_q, int max_seqlen_q,"
    " float softmax_scale, Tensor scheduler_metadata, bool causal=False,"
    " int[] window_size=[-1, -1], float softcap=0.0, int num_splits=0) -> Tensor",
    _Attention,
)
