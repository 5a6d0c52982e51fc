"""Writes to the paged KV cache, and reads from it."""

import torch
from torch import Tensor

from ascend_spec.emulator.ops.registry import (
    define,
    require,
    require_contiguous,
    require_one_float_type,
    require_whole_blocks,
)


def gather_tokens(cache: Tensor, block_ids: list[int], length: int) -> Tensor:
    """The first `length` tokens of one request, from a [blocks, block_size, ...] cache."""
    needed = -(-length // cache.shape[1])
    require(needed <= len(block_ids), f"{length} keys do not fit in a row of the block table")
    live = block_ids[:needed]
    require(all(0 <= i < len(cache) for i in live), f"block ids {live} lie outside the cache")
    return (cache[live[0]] if needed == 1 else cache[live].flatten(0, 1))[:length]


def write_rows(key: Tensor, value: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    live = slots >= 0
    if not live.all():
        key, value, slots = key[live], value[live], slots[live]
    capacity = keys.shape[0] * keys.shape[1]
    require((slots < capacity).all(), f"a slot lies outside the cache of {capacity}")
    places = (slots // keys.shape[1], slots % keys.shape[1])
    keys[places], values[places] = key, value


def _check_write(key: Tensor, value: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    require_contiguous(key_cache=keys, value_cache=values)
    require(slots.dtype == torch.int32, f"slots must be int32, not {slots.dtype}")
    _check_rows(key, value, keys, values, slots)


def _check_rows(key: Tensor, value: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    require_one_float_type(key, value, keys, values)
    require(
        slots.shape == key.shape[:1] == value.shape[:1],
        f"there are {tuple(slots.shape)} slots for {len(key)} tokens",
    )
    require(
        key.ndim == 3 and key.shape[1:] == keys.shape[2:] and value.shape[1:] == values.shape[2:],
        "key and value must be (tokens, heads, size), and caches (blocks, block_size, heads, size)",
    )


def _scatter(*tensors: Tensor, cache_mode: str | None) -> None:
    write_rows(*tensors)


def _check_scatter(
    key: Tensor,
    value: Tensor,
    keys: Tensor,
    values: Tensor,
    slots: Tensor,
    *,
    cache_mode: str | None = "PA_NZ",
    **compression: Tensor,
) -> None:
    require(cache_mode in (None, "Norm"), f"cache_mode={cache_mode!r}: not emulated")
    require(not compression, f"{set(compression)}: not emulated")
    require_contiguous(key=key, value=value, slot_mapping=slots)
    require_whole_blocks(key_cache=keys, value_cache=values)
    require(slots.dtype in (torch.int32, torch.int64), f"slots cannot be {slots.dtype}")
    _check_rows(key, value, keys, values, slots)


def _load(
    keys: Tensor,
    values: Tensor,
    table: Tensor,
    lengths: Tensor,
    *,
    key: Tensor,
    value: Tensor,
    seq_starts: Tensor | None = None,
) -> None:
    require(lengths.sum() == len(key), "the outputs must hold the sum of context_lens")
    starts = [0] * len(lengths) if seq_starts is None else seq_starts.tolist()
    requests = list(zip(table.tolist(), starts, lengths.tolist(), strict=False))
    for cache, out in ((keys, key), (values, value)):
        torch.cat([gather_tokens(cache, ids, s + n)[s:] for ids, s, n in requests], out=out)


def _check_load(
    keys: Tensor,
    values: Tensor,
    table: Tensor,
    lengths: Tensor,
    *,
    key: Tensor,
    value: Tensor,
    **_: object,
) -> None:
    require_one_float_type(keys, values, key, value)
    require(table.dtype == lengths.dtype == torch.int32, "the table and lengths must be int32")
    require(len(table) >= len(lengths), "the block table has too few rows")


def _gather(*tensors: Tensor, seq_offset: Tensor | None = None) -> None:
    *sources, key, value = tensors
    _load(*sources, key=key, value=value, seq_starts=seq_offset)


def _check_gather(*tensors: Tensor, is_seq_lens_cumsum: bool = False, **_: object) -> None:
    require(not is_seq_lens_cumsum, "is_seq_lens_cumsum: not emulated")
    *sources, key, value = tensors
    _check_load(*sources, key=key, value=value)


define(
    "atb::_npu_reshape_and_cache(Tensor key, Tensor value, Tensor(a!) key_cache,"
    " Tensor(b!) value_cache, Tensor slot_indices) -> ()",
    write_rows,
    check=_check_write,
)
define(
    "npu::npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache,"
    " Tensor(b!) value_cache, Tensor slot_mapping, *, Tensor? compress_lens=None,"
    " Tensor? compress_seq_offsets=None, Tensor? seq_lens=None, str? cache_mode='PA_NZ') -> ()",
    _scatter,
    check=_check_scatter,
)
define(
    "npu::npu_gather_pa_kv_cache(Tensor key_cache, Tensor value_cache, Tensor block_tables,"
    " Tensor seq_lens, Tensor(a!) key, Tensor(b!) value, *, Tensor? seq_offset=None,"
    " bool is_seq_lens_cumsum=False) -> ()",
    _gather,
    check=_check_gather,
)
define(
    "atb::npu_paged_cache_load(Tensor key_cache, Tensor value_cache, Tensor block_table,"
    " Tensor context_lens, *, Tensor? seq_starts=None, Tensor(a!) key, Tensor(b!) value) -> ()",
    _load,
    check=_check_load,
)
