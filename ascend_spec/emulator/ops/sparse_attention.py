"""Sparse attention: an indexer picks each row's keys, and latent attention reads only those.

These ops take their lengths from the device, so their kernels check them.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from ascend_spec.emulator.ops.attention_contract import LATENT_SIZE, ROTARY_SIZE
from ascend_spec.emulator.ops.kv_cache import gather_tokens
from ascend_spec.emulator.ops.registry import (
    HALF_TYPES,
    define,
    define_call,
    require,
    require_contiguous,
    require_one_float_type,
    require_whole_blocks,
    unwritten,
)

INDEX_SIZE = TILE = 128
# The bytes of an int8 row: the latent, the rotary part in 16 bits, and each tile's float32 scale.
_PACKED_PARTS = (LATENT_SIZE, 2 * ROTARY_SIZE, 4 * LATENT_SIZE // TILE)


@dataclass(kw_only=True)
class _Paged:
    block_table: Tensor
    actual_seq_lengths_query: Tensor
    layout_query: str = "BSND"
    sparse_mode: int = 3

    def check_paging(self, layout: str, cache: Tensor, key_lengths: Tensor) -> None:
        require((self.layout_query, layout) == ("TND", "PA_BSND"), "only paged TND is emulated")
        require(self.sparse_mode in (0, 3), "sparse_mode must be 0 or 3")
        table, ends = self.block_table, self.actual_seq_lengths_query
        require_contiguous(block_table=table)
        types = {table.dtype, ends.dtype, key_lengths.dtype}
        require(types == {torch.int32}, "the block table and the lengths must be int32")
        fits = table.ndim == 2 and ends.shape == key_lengths.shape == table.shape[:1]
        require(fits, "the block table and both lengths must have one entry a request")
        fits = cache.ndim == 4 and cache.shape[1] in range(16, 1025, 16) and cache.shape[2] == 1
        require(fits, "the cache must be (blocks, n * 16 up to 1024, 1, size)")

    def requests(
        self, rows: int, key_lengths: Tensor, *caches: Tensor
    ) -> Iterator[tuple[slice, Tensor, list[Tensor]]]:
        """Each one's rows, how many keys each row may see, and its keys from each cache."""
        ends = self.actual_seq_lengths_query.tolist()
        require(sorted([0, *ends, rows]) == [0, *ends, rows], "query lengths must add up, within T")
        each = zip([0, *ends], ends, key_lengths.tolist(), self.block_table.tolist(), strict=False)
        for start, end, length, ids in each:
            require(length >= 0, "a KV length is negative")
            later_rows = torch.arange(end - start).flip(0) * (self.sparse_mode == 3)
            keys = [gather_tokens(cache, ids, length)[:, 0] for cache in caches]
            yield slice(start, end), (length - later_rows)[:, None], keys


@dataclass
class _Indexer(_Paged):
    query: Tensor
    key: Tensor
    weights: Tensor
    query_dequant_scale: Tensor | None = None
    key_dequant_scale: Tensor | None = None
    _: KW_ONLY
    actual_seq_lengths_key: Tensor
    layout_key: str = "BSND"
    sparse_count: int = 2048
    query_quant_mode: int = 0
    key_quant_mode: int = 0

    def check(self) -> None:
        self.check_paging(self.layout_key, self.key, self.actual_seq_lengths_key)
        require_whole_blocks(key=self.key)
        rows, heads, size = self.query.shape
        require(heads <= 64 and size == self.key.shape[-1] == INDEX_SIZE, "up to 64 heads of 128")
        require(self.weights.shape == (rows, heads), "there must be a weight a row and head")
        require(1 <= self.sparse_count <= 2048, "sparse_count must be 1 to 2048")
        if self.query_dequant_scale is None or self.key_dequant_scale is None:
            require_one_float_type(self.query, self.key)
            require(self.weights.dtype in (self.key.dtype, torch.float32), "wrong type of weights")
            return
        scales = (self.query_dequant_scale, self.key_dequant_scale)
        require(self.query.dtype == self.key.dtype == torch.int8, "query and key must be int8")
        require({x.dtype for x in (self.weights, *scales)} == {torch.float16}, "scales are float16")
        require(
            [x.shape for x in scales] == [(rows, heads), self.key.shape[:3]], "one scale a head"
        )
        require(self.query_quant_mode == self.key_quant_mode == 0, "the quant modes must be 0")

    def _results(self, indices: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        return (indices, self.query.new_empty(0)) if self.key_dequant_scale is None else indices

    def meta(self) -> object:
        shape = (len(self.query), 1, self.sparse_count)
        return self._results(self.query.new_empty(shape, dtype=torch.int32))

    def run(self) -> object:
        """The order among the chosen keys is not documented. With no choice, theirs is kept."""
        count, query, key = self.sparse_count, self.query.float(), self.key
        if self.query_dequant_scale is not None and self.key_dequant_scale is not None:
            query = query * self.query_dequant_scale[..., None]
            key = key.float() * self.key_dequant_scale[..., None]
        indices, ranks = unwritten((len(query), count), torch.int32), torch.arange(count)
        for rows, visible, (keys,) in self.requests(len(query), self.actual_seq_lengths_key, key):
            indices[rows] = torch.where(ranks < visible, ranks, -1)
            for row in (visible[:, 0] > count).nonzero()[:, 0].tolist():
                at, seen = rows.start + row, keys[: visible[row]].float()
                scores = self.weights[at].float() @ (query[at] @ seen.T).relu()
                indices[at] = scores.topk(count).indices
        return self._results(indices[:, None])


@dataclass
class _Attention(_Paged):
    query: Tensor
    key: Tensor
    value: Tensor
    sparse_indices: Tensor
    scale_value: float
    actual_seq_lengths_kv: Tensor
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    sparse_block_size: int = 1
    layout_kv: str = "BSND"
    attention_mode: int = 2
    return_softmax_lse: bool = False

    def check(self) -> None:
        self.check_paging(self.layout_kv, self.key, self.actual_seq_lengths_kv)
        require(self.attention_mode == 2, "attention_mode must be 2")
        require(self.sparse_block_size == 1, "only single keys are emulated")
        require(self.key.data_ptr() == self.value.data_ptr(), "the value must be the key")
        rows, heads, _ = self.query.shape
        require(heads in (1, 2, 4, 8, 16, 32, 64, 128), "it needs 2**n heads, up to 128")
        chosen = self.sparse_indices
        fits = chosen.dtype == torch.int32 and chosen.shape[:-1] == (rows, 1)
        require(fits, f"sparse_indices must be int32 ({rows}, 1, count)")
        self.check_parts()

    def check_parts(self) -> None:
        for whole, part in ((self.query, self.query_rope), (self.key, self.key_rope)):
            shape = (*whole.shape[:-1], ROTARY_SIZE)
            fits = whole.shape[-1] == LATENT_SIZE and part is not None and part.shape == shape
            require(fits, "heads must be of 512, with rotary parts of 64")
            require_one_float_type(self.query, whole, whole if part is None else part)

    def parts(self) -> tuple[Tensor, list[Tensor]]:
        """The whole query, and the caches."""
        assert self.query_rope is not None
        assert self.key_rope is not None
        return torch.cat((self.query, self.query_rope), -1), [self.key, self.key_rope]

    def whole_keys(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts, -1).float()

    def meta(self) -> Any:
        rows, heads, _ = self.query.shape
        shape = (1, rows, heads) if self.return_softmax_lse else (0,)
        statistics = (self.query.new_empty(shape, dtype=torch.float32) for _ in range(2))
        return self.query.new_empty(rows, heads, LATENT_SIZE), *statistics

    def run(self) -> Any:
        """A row with no key gives 0, and a sum of 0."""
        query, caches = self.parts()
        output = unwritten((*query.shape[:2], LATENT_SIZE), query.dtype)
        most, total = unwritten((2, *query.shape[:2]), torch.float32)
        for rows, visible, parts in self.requests(len(query), self.actual_seq_lengths_kv, *caches):
            keys, chosen = self.whole_keys(parts), self.sparse_indices[rows, 0].long()
            output[rows] = most[rows] = total[rows] = 0
            if len(keys) and len(chosen):
                scores = query[rows].float() @ keys.T * self.scale_value
                scores.masked_fill_(_not_chosen(chosen, visible, len(keys))[:, None], -torch.inf)
                most[rows] = scores.amax(-1).clamp(min=torch.finfo().min)
                total[rows] = scores.sub_(most[rows, :, None]).exp_().sum(-1)
                output[rows] = scores @ keys[:, :LATENT_SIZE] / total[rows, :, None].clamp(min=1)
        if not self.return_softmax_lse:
            return output, torch.empty(0), torch.empty(0)
        return output, most[None], total[None]


def _not_chosen(chosen: Tensor, visible: Tensor, keys: int) -> Tensor:
    """[rows, keys]"""
    valid = chosen >= 0
    require(not (valid[:, 1:] > valid[:, :-1]).any(), "valid indices must come first")
    require(not (valid & (chosen >= visible)).any(), "an index names a key that its row cannot see")
    hidden = torch.ones(len(chosen), keys + 1, dtype=torch.bool)
    return hidden.scatter_(1, chosen.where(valid, keys), False)[:, :keys]


@dataclass
class _Int8Attention(_Attention):
    key_quant_mode: int = 1
    value_quant_mode: int = 1
    quant_scale_repo_mode: int = 1
    tile_size: int = TILE
    rope_head_dim: int = ROTARY_SIZE

    def check_parts(self) -> None:
        modes = (self.key_quant_mode, self.value_quant_mode, self.quant_scale_repo_mode)
        require(modes == (2, 2, 1), "scales must be by tile, and packed with the keys")
        require((self.tile_size, self.rope_head_dim) == (TILE, ROTARY_SIZE), "unsupported sizes")
        fits = self.query.dtype in HALF_TYPES and self.query.shape[-1] == LATENT_SIZE + ROTARY_SIZE
        require(fits, "the query must have heads of 576, in half precision")
        fits = self.key.dtype == torch.int8 and self.key.shape[-1] == sum(_PACKED_PARTS)
        require(fits, f"a key must be {sum(_PACKED_PARTS)} bytes")

    def parts(self) -> tuple[Tensor, list[Tensor]]:
        return self.query, [self.key]

    def whole_keys(self, parts: list[Tensor]) -> Tensor:
        latent, rotary, scales = parts[0].split(_PACKED_PARTS, -1)
        latent = latent * scales.view(torch.float32).repeat_interleave(TILE, -1)
        return torch.cat((latent, rotary.view(self.query.dtype)), -1)


class _Int8Output(_Int8Attention):
    """torch_npu's own has no statistics."""

    def meta(self) -> Tensor:
        return super().meta()[0]

    def run(self) -> Tensor:
        return super().run()[0]


def _quantise_tiles(x: Tensor, **_: object) -> tuple[Tensor, Tensor]:
    tiles = x.float().unflatten(-1, (-1, TILE))
    scales = tiles.abs().amax(-1) / 127
    return (tiles / scales[..., None]).nan_to_num().round().to(torch.int8).flatten(-2), scales


def _check_tiles(
    x: Tensor, *, dst_type: int = 1, row_block_size: int = 1, col_block_size: int = TILE
) -> None:
    require(x.dtype in HALF_TYPES and x.ndim in (2, 3), "x must be 2-D or 3-D, in half precision")
    require((dst_type, row_block_size, col_block_size) == (1, 1, TILE), "only int8 by 1 x 128")
    require(x.shape[-1] % TILE == 0, "part of a tile is not emulated")


def _scatter(rows: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    live = indices[:, 0] >= 0
    require((indices < len(rows)).all(), f"an index lies outside the {len(rows)} rows")
    rows[indices[live, 0]] = updates[live]
    return rows


def _check_scatter(rows: Tensor, indices: Tensor, updates: Tensor) -> None:
    require(indices.dtype in (torch.int32, torch.int64), "indices must be int32 or int64")
    require(indices.shape[1:] == (1,), "only whole rows are emulated")
    shape = (len(indices), *rows.shape[1:])
    require((updates.dtype, updates.shape) == (rows.dtype, shape), f"updates must be {shape}")


_PAGING = (
    "Tensor? block_table=None, Tensor? actual_seq_lengths_query=None, str layout_query='BSND',"
    " int sparse_mode=3"
)
_INDEXING = (
    f"{_PAGING}, Tensor? actual_seq_lengths_key=None, str layout_key='BSND', int sparse_count=2048"
)
_ATTENDING = (
    "Tensor query, Tensor key, Tensor value, Tensor sparse_indices, float scale_value, *,"
    f" {_PAGING}, Tensor? actual_seq_lengths_kv=None, int sparse_block_size=1,"
    " str layout_kv='BSND', int attention_mode=2, bool return_softmax_lse=False"
)
_PACKING = (
    "int key_quant_mode=1, int value_quant_mode=1, int quant_scale_repo_mode=1, int tile_size=128,"
    " int rope_head_dim=64"
)

for _namespace in ("npu", "_C_ascend"):
    define_call(
        f"{_namespace}::npu_lightning_indexer(Tensor query, Tensor key, Tensor weights, *,"
        f" {_INDEXING}) -> (Tensor, Tensor)",
        _Indexer,
    )
for _name in ("_C_ascend::npu_lightning_indexer_quant", "npu::npu_quant_lightning_indexer"):
    define_call(
        f"{_name}(Tensor query, Tensor key, Tensor weights, Tensor query_dequant_scale,"
        f" Tensor key_dequant_scale, *, {_INDEXING}, int query_quant_mode=0, int key_quant_mode=0,"
        f" int pre_tokens={2**63 - 1}, int next_tokens={2**63 - 1}) -> Tensor",
        _Indexer,
    )
define_call(
    f"_C_ascend::npu_sparse_flash_attention({_ATTENDING}, Tensor? query_rope=None,"
    " Tensor? key_rope=None) -> (Tensor, Tensor, Tensor)",
    _Attention,
)
for _suffix in ("", "_vllm"):  # of vllm-ascend 0.23 and 0.35
    define_call(
        f"_C_ascend::npu_kv_quant_sparse_flash_attention{_suffix}({_ATTENDING}, {_PACKING})"
        " -> (Tensor, Tensor, Tensor)",
        _Int8Attention,
    )
define_call(
    f"npu::npu_kv_quant_sparse_flash_attention({_ATTENDING}, {_PACKING}) -> Tensor", _Int8Output
)
define(
    "npu::npu_dynamic_block_quant(Tensor x, *, int dst_type=1, int row_block_size=1,"
    " int col_block_size=128) -> (Tensor, Tensor)",
    _quantise_tiles,
    _quantise_tiles,
    _check_tiles,
)
define(
    "npu::npu_scatter_nd_update_(Tensor(a!) input, Tensor indices, Tensor updates) -> Tensor(a!)",
    _scatter,
    lambda rows, indices, updates: rows,
    _check_scatter,
)
define(
    "_C_ascend::npu_scatter_nd_update_sk(Tensor(a!) var, Tensor indices, Tensor update) -> ()",
    _scatter,
    check=_check_scatter,
)
