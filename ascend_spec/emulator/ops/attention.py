"""npu_fused_infer_attention_score and its v2, and the merge of partial attention results."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch._ops import OpOverload

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.dispatch import Argument, Operands, map_arguments
from ascend_spec.emulator.ops.attention_contract import (
    SCHEMA_ARGUMENTS,
    UNLIMITED,
    V2_SCHEMA_ARGUMENTS,
    AttentionCall,
)
from ascend_spec.emulator.ops.kv_cache import gather_tokens
from ascend_spec.emulator.ops.registry import define, require


def _keys_and_values(call: AttentionCall) -> Iterator[tuple[Tensor, ...]]:
    """Each request's key and value, as [length, kv_heads, size]. A key ends in its rotary part."""
    keys = _by_request(call, call.key)
    if call.key_rope is not None:
        parts = zip(keys, _by_request(call, call.key_rope), strict=True)
        keys = (torch.cat(pair, dim=-1) for pair in parts)
    return zip(keys, _by_request(call, call.value), strict=True)


def _by_request(call: AttentionCall, rows: Tensor) -> Iterator[Tensor]:
    if call.block_table is not None:
        cache = rows.view(len(rows), call.block_size, call.kv_heads, -1)
        for ids, length in zip(call.block_table.tolist(), call.kv_lens, strict=False):
            yield gather_tokens(cache, ids, length)
    elif call.packed:
        yield from rows.split(call.kv_lens)
    else:
        yield from (rows[request, :length] for request, length in enumerate(call.kv_lens))


def _hidden_keys(call: AttentionCall, request: int, rows: int, keys: int) -> Tensor | None:
    """[rows, keys], true where a query may not look."""
    mask = call.atten_mask
    if mask is None or (call.sparse_mode == 3 and rows == 1):
        return None
    behind, ahead = (UNLIMITED, 0) if call.sparse_mode == 3 else (call.pre_tokens, call.next_tokens)
    if call.sparse_mode == 0:
        hidden = mask[request % len(mask)].flatten(0, -2)[:rows, :keys] != 0
        return hidden | _outside_band(rows, keys, 0, behind, ahead)
    require(mask[0, 1] and not mask[1, 0], "a causal mask has ones above the diagonal")
    return _outside_band(rows, keys, keys - rows, behind, ahead)  # aligned bottom-right


@functools.lru_cache(maxsize=16)  # every layer asks for the same ones
def _outside_band(rows: int, keys: int, diagonal: int, behind: int, ahead: int) -> Tensor:
    offset = torch.arange(keys) - torch.arange(diagonal, diagonal + rows)[:, None]
    return (offset > ahead) | (offset < -behind)


def _attend(
    call: AttentionCall, query: Tensor, key: Tensor, value: Tensor, hidden: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Output [rows, heads, size] and LSE [rows, heads]. A row with no key gives 0 and +inf."""
    rows, heads, size = query.shape
    keys, kv_heads, _ = key.shape
    if keys == 0:
        return torch.zeros(rows, heads, value.shape[-1]), torch.full((rows, heads), torch.inf)
    grouped = query.float().transpose(0, 1).reshape(kv_heads, -1, size)
    scores = torch.bmm(grouped, key.float().permute(1, 2, 0)).view(heads, rows, keys)
    scores.mul_(call.scale)
    if hidden is not None:
        scores.masked_fill_(hidden, -torch.inf)
    lse = scores.logsumexp(-1, keepdim=True)
    if call.learnable_sink is not None:  # one more logit a head, whose value is zero
        lse = lse.logaddexp(call.learnable_sink.float()[:, None, None])
    lse.masked_fill_(lse == -torch.inf, torch.inf)
    weights = scores.sub_(lse).exp_().view(kv_heads, -1, keys)
    output = torch.bmm(weights, value.float().transpose(0, 1)).view(heads, rows, -1)
    return output.transpose(0, 1), lse[..., 0].T


def _attention_into(call: AttentionCall, output: Tensor, lse: Tensor) -> None:
    if call.workspace is not None:
        call.workspace.fill_(0xFF)  # whatever shares this memory is lost, as on the NPU
    output.zero_()
    lse.fill_(torch.inf if call.softmax_lse_flag else 0)
    query = call.query if call.query_rope is None else torch.cat((call.query, call.query_rope), -1)
    query, output = call.by_row(query, call.query_axes), call.by_row(output, call.output_axes)
    start = 0
    for request, (key, value) in enumerate(_keys_and_values(call)):
        count = call.query_lens[request]
        rows = slice(start, start + count) if call.packed else (request, slice(count))
        start += count
        if count:
            hidden = _hidden_keys(call, request, count, len(key))
            output[rows], row_lse = _attend(call, query[rows], key, value, hidden)
            if call.softmax_lse_flag:
                (lse if call.packed else lse.transpose(1, 2))[rows] = row_lse[..., None]


def _outputs(*args: Argument, **kwargs: Argument) -> tuple[Tensor, ...]:
    call = AttentionCall.of(*args, **kwargs)
    if call.out is not None:
        return tuple(call.out)
    query = call.query
    return query.new_empty(call.output_shape), query.new_empty(call.lse_shape, dtype=torch.float32)


def _launch_attention(
    op: OpOverload, kernel: Callable[..., None], args: tuple, kwargs: dict[str, Argument]
) -> tuple:
    outputs = _outputs(*args, **kwargs)
    operands = Operands(op.name())
    host_args, host_kwargs = map_arguments(operands, args, kwargs | {"out": outputs})
    call = AttentionCall.of(*host_args, **host_kwargs)
    streams.launch(operands.task(lambda: kernel(call, *host_kwargs["out"])))
    return outputs


def _check_attention(*args: Argument, **kwargs: Argument) -> None:
    AttentionCall.of(*args, **kwargs).check()


def _workspace(*args: Argument, **kwargs: Argument) -> Tensor:
    call = AttentionCall.of(*args, **kwargs)
    return call.query.new_empty(call.workspace_bytes, dtype=torch.uint8)


def _merge(lse: list[Tensor], outputs: list[Tensor], update_type: int) -> tuple[Tensor, Tensor]:
    stacked = torch.stack(lse)
    stacked.masked_fill_(stacked == torch.inf, -torch.inf)  # +inf marks a shard with no key
    merged = (stacked.softmax(0)[..., None] * torch.stack(outputs)).sum(0)
    return merged, stacked.logsumexp(0) if update_type else torch.full_like(lse[0], torch.nan)


def _check_merge(lse: list[Tensor], outputs: list[Tensor], update_type: int) -> None:
    require(1 <= len(lse) == len(outputs) <= 16, "there must be 1 to 16 shards")
    rows, size = outputs[0].shape
    require(size % 8 == 0 and 8 <= size <= 512, "the head size must be a multiple of 8, up to 512")
    for shard_lse, output in zip(lse, outputs, strict=True):
        require(shard_lse.dtype == torch.float32, "each LSE must be float32")
        require(shard_lse.shape == (rows,) and output.shape == (rows, size), "shard shapes differ")


def _define_attention(name: str, arguments: str) -> None:
    for overload, extra in (("", ""), (".out", ", Tensor? workspace=None, Tensor[] out")):
        define(
            f"npu::{name}{overload}({arguments}{extra}) -> (Tensor, Tensor)",
            _attention_into,
            _outputs,
            _check_attention,
            _launch_attention,
        )
    define(
        f"npu::_{name}_get_max_workspace({arguments}) -> Tensor",
        _workspace,
        _workspace,
        launch=lambda op, kernel, args, kwargs: kernel(*args, **kwargs),  # a host query: no task
    )


_define_attention("npu_fused_infer_attention_score", SCHEMA_ARGUMENTS)
_define_attention("npu_fused_infer_attention_score_v2", V2_SCHEMA_ARGUMENTS)
define(
    "npu::npu_attention_update(Tensor[] lse, Tensor[] local_out, int update_type)"
    " -> (Tensor, Tensor)",
    _merge,
    lambda lse, outputs, _: (outputs[0].new_empty(outputs[0].shape), lse[0].new_empty(len(lse[0]))),
    _check_merge,
)
