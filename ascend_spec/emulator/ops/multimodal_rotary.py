"""The rotary embeddings of multimodal models.

In M-RoPE a token has three positions (time, height and width), and each frequency takes one.
"""

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from ascend_spec.emulator import launcher
from ascend_spec.emulator.ops.registry import (
    define,
    require,
    require_contiguous,
    require_one_float_type,
)

_MROPE_SECTIONS = ([16, 24, 24], [24, 20, 20], [8, 12, 12])


def _own_axis(table: Tensor, sections: list[int], interleaved: bool) -> Tensor:
    """From [3, rows, cos and sin] to [rows, cos and sin]."""
    axes = torch.arange(3).repeat_interleave(torch.tensor(sections))
    if interleaved:
        axes.zero_()
        axes[1 : 3 * sections[1] : 3], axes[2 : 3 * sections[2] : 3] = 1, 2
    return table.gather(0, axes.repeat(2).expand(1, table.shape[1], -1))[0]


def _rotate_halves(heads: Tensor, table: Tensor) -> Tensor:
    """`heads` is [rows, heads, size]. What lies past the table's width is not turned."""
    cos, sin = table[:, None].float().chunk(2, dim=-1)
    a, b = heads[..., : table.shape[1]].float().chunk(2, dim=-1)
    turned = [a * cos - b * sin, b * cos + a * sin, heads[..., table.shape[1] :]]
    return torch.cat(turned, dim=-1).flatten(1)


def _mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    table: Tensor,
    head_size: int,
    *,
    mrope_section: list[int] | None = None,
    **_: str,
) -> tuple[Tensor, ...]:
    inside = positions.min() >= 0 and positions.max() < len(table)
    require(inside, f"a position lies outside the rotary table of {len(table)}")
    own = table[positions]
    if positions.ndim == 2:
        own = _own_axis(own, mrope_section or [], interleaved=False)
    return tuple(_rotate_halves(x.unflatten(1, (-1, head_size)), own) for x in (query, key))


def _check_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    table: Tensor,
    head_size: int,
    *,
    mrope_section: list[int] | None = None,
    rotary_mode: str = "half",
    cache_mode: str = "default",
) -> None:
    require((rotary_mode, cache_mode) == ("half", "default"), "only the default modes are emulated")
    require_one_float_type(query, key, table)
    require(positions.dtype in (torch.int32, torch.int64), "positions must be int32 or int64")
    width, unit, sections = table.shape[1], 64 // table.itemsize, list(mrope_section or [0, 0, 0])
    require(width <= head_size, "the rotary table is wider than a head")
    require(width % unit == head_size % unit == 0, f"both widths must be multiples of {unit}")
    shape = (3, len(query)) if any(sections) else (len(query),)
    require(positions.shape == shape and len(key) == len(query), f"positions must be {shape}")
    if any(sections):
        require(sections in _MROPE_SECTIONS, f"mrope_section must be one of {_MROPE_SECTIONS}")
        require(2 * sum(sections) == width, "mrope_section must add up to half the table's width")


def _rotary_mul(x: Tensor, cos: Tensor, sin: Tensor, rotary_mode: str = "half") -> Tensor:
    a, b = x.float().chunk(2, dim=-1)
    return x.float() * cos + torch.cat([-b, a], dim=-1) * sin


def _check_rotary_mul(x: Tensor, cos: Tensor, sin: Tensor, rotary_mode: str = "half") -> None:
    require(rotary_mode == "half", "only the mode half is emulated")
    require_one_float_type(x, cos, sin)
    require(x.ndim == cos.ndim in (3, 4), "the inputs must all have 3 dimensions, or all 4")
    size = x.shape[-1]
    require(size < 896 and size % 2 == 0, "the head size must be even, and below 896")
    spread = all(own in (1, other) for own, other in zip(cos.shape, x.shape, strict=True))
    require(spread and cos.shape == sin.shape and cos.shape[-1] == size, "r1 and r2 do not fit")


def _split_norm_mrope(
    qkv: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    cos_sin: Tensor,
    q_heads: int,
    kv_heads: int,
    size: int,
    eps: float,
    sections: list[int],
    interleaved: bool,
    rope_dim: int | None = None,
    has_gate: bool = False,
) -> tuple[Tensor, ...]:
    """With a gate, each query head is followed by its own."""
    q, k, v = qkv.split([q_heads * size * (1 + has_gate), kv_heads * size, kv_heads * size], dim=1)
    q, k = q.unflatten(1, (q_heads, -1)), k.unflatten(1, (kv_heads, size))
    table = _own_axis(cos_sin, sections, interleaved)
    normed = (
        rms_norm(heads[..., :size].float(), (size,), weight.float(), eps)
        for heads, weight in ((q, q_weight), (k, k_weight))
    )
    return *(_rotate_halves(heads, table) for heads in normed), v, q[..., size:].flatten(1)


def _split_norm_mrope_meta(
    qkv: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    cos_sin: Tensor,
    q_heads: int,
    kv_heads: int,
    size: int,
    eps: float,
    sections: list[int],
    interleaved: bool,
    rope_dim: int | None = None,
    has_gate: bool = False,
) -> tuple[Tensor, ...]:
    """The kernel checks nothing and indexes raw memory, so these rules are its assumptions."""
    heads, width = (q_heads, kv_heads, kv_heads, q_heads * has_gate), rope_dim or size
    require(qkv.shape[1] == sum(heads) * size, "qkv is not as wide as its heads")
    require(cos_sin.shape == (3, qkv.shape[0], width), f"cos_sin must be [3, rows, {width}]")
    require(2 * sum(sections) == width, "mrope_section must add up to half of rope_dim")
    require_contiguous(qkv=qkv, cos_sin=cos_sin)
    return tuple(qkv.new_empty(qkv.shape[0], count * size) for count in heads)


define(
    "npu::npu_mrope(Tensor positions, Tensor query, Tensor key, Tensor cos_sin_cache,"
    " int head_size, *, int[]? mrope_section=None, str? rotary_mode='half',"
    " str? cache_mode='default') -> (Tensor, Tensor)",
    _mrope,
    lambda _, query, key, *args, **kwargs: (query.new_empty(query.shape), key.new_empty(key.shape)),
    _check_mrope,
)
define(
    "npu::npu_rotary_mul(Tensor input, Tensor r1, Tensor r2, str rotary_mode='half') -> Tensor",
    _rotary_mul,
    lambda x, *_: x.new_empty(x.shape),
    _check_rotary_mul,
)
if not launcher.runs_triton():  # the host has no branch that does without this Triton kernel
    define(
        "vllm::triton_split_qkv_rmsnorm_mrope(Tensor qkv, Tensor q_weight, Tensor k_weight,"
        " Tensor cos_sin, int num_q_heads, int num_kv_heads, int head_size, float eps,"
        " int[] mrope_section, bool is_interleaved, int? rope_dim=None, bool has_gate=False)"
        " -> (Tensor, Tensor, Tensor, Tensor)",
        _split_norm_mrope,
        _split_norm_mrope_meta,
        _split_norm_mrope_meta,
    )
