"""Norms, activation, rotary embedding and sampling."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn.functional import silu

from ascend_spec.emulator.device import slow_paths
from ascend_spec.emulator.device.dispatch import run_op
from ascend_spec.emulator.ops.registry import (
    define,
    require,
    require_contiguous,
    require_one_float_type,
)


def _rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    wide = x.float()
    rstd = (wide * wide).mean(-1, keepdim=True).add_(epsilon).rsqrt_()
    return (wide * rstd).to(x.dtype).mul_(gamma), rstd


def _rms_norm_meta(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty((*x.shape[:-1], 1), dtype=torch.float32)


def _check_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> None:
    require_one_float_type(x, gamma)
    require(gamma.shape == x.shape[-1:], "gamma must match the input's last dimension")


def _add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple:
    total = x1 + x2
    return *_rms_norm(total, gamma, epsilon), total


def _check_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> None:
    require(x1.shape == x2.shape and x1.dtype == x2.dtype, "x1 and x2 must be alike")
    _check_rms_norm(x1, gamma)


def _swiglu(x: Tensor, dim: int = -1) -> Tensor:
    gate, up = x.chunk(2, dim)
    return silu(gate).mul_(up)


def _rotate(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, table: Tensor, neox: bool
) -> None:
    require(
        positions.min() >= 0 and positions.max() < len(table),
        f"a position lies outside the rotary table of {len(table)}",
    )
    cos, sin = table[positions, None].float().chunk(2, dim=-1)
    for tensor in (query, key):
        heads = tensor.view(len(positions), -1, head_size)
        a, b = heads.chunk(2, dim=-1) if neox else (heads[..., 0::2], heads[..., 1::2])
        a[:], b[:] = a * cos - b * sin, b * cos + a * sin


def _check_rotate(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, table: Tensor, neox: bool
) -> None:
    require_one_float_type(query, key, table)
    require_contiguous(query=query, key=key)
    require(positions.dtype in (torch.int32, torch.int64), "positions must be int32 or int64")
    require(len(positions) == len(query) == len(key), "there must be one position a token")
    require(table.shape[1] == head_size, "the rotary table must be as wide as a head")


def _top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    ascending, order = logits.sort(dim=-1, stable=True)
    if k is not None:
        kth = ascending.gather(1, logits.shape[1] - k[:, None].long())
        ascending.masked_fill_(ascending < kth, -torch.inf)
    if p is not None:
        in_tail = ascending.softmax(-1).cumsum(-1) <= 1 - p[:, None]
        in_tail[:, -1] = False
        ascending.masked_fill_(in_tail, -torch.inf)
    return torch.empty_like(logits).scatter_(1, order, ascending)


def _only_cuts(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    keeps_all = [
        limit >= most for limit, most in ((p, 1), (k, logits.shape[1])) if limit is not None
    ]
    if torch.stack(keeps_all).all(dim=0).any():
        raise slow_paths.refusal(
            "npu_top_k_top_p", "it writes each kept token by itself, and a row keeps all"
        )
    return _top_k_top_p(logits, p, k)


def _launch_top_k_top_p(op: OpOverload, kernel: Callable[..., Tensor], *call: Any) -> Tensor:
    return run_op(op, _only_cuts if slow_paths.is_the_plugins_call() else kernel, *call)


def _check_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> None:
    require(logits.ndim == 2, "logits must have two dimensions")
    require(p is not None or k is not None, "p or k must be given")
    require(k is None or k.dtype == torch.int32, "k must be int32")
    require(all(x is None or x.shape == logits.shape[:1] for x in (p, k)), "one p and k a row")


define(
    "npu::npu_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    _rms_norm,
    _rms_norm_meta,
    _check_rms_norm,
)
define(
    "npu::npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)"
    " -> (Tensor, Tensor, Tensor)",
    _add_rms_norm,
    lambda x1, x2, gamma, epsilon=1e-6: (*_rms_norm_meta(x1, gamma), x1.new_empty(x1.shape)),
    _check_add_rms_norm,
)
define(
    "npu::npu_swiglu(Tensor input, int dim=-1) -> Tensor",
    _swiglu,
    lambda x, dim=-1: x.new_empty(x.narrow(dim, 0, x.shape[dim] // 2).shape),
    lambda x, dim=-1: require(x.shape[dim] % 2 == 0, "the split dimension must be even"),
)
define(
    "atb::_npu_rotary_embedding(Tensor positions, Tensor(a!) query, Tensor(b!) key,"
    " int head_size, Tensor cos_sin_cache, bool is_neox_style) -> ()",
    _rotate,
    check=_check_rotate,
)
define(
    "npu::npu_top_k_top_p(Tensor logits, Tensor? p=None, Tensor? k=None) -> Tensor",
    _top_k_top_p,
    lambda logits, p=None, k=None: logits.new_empty(logits.shape),
    _check_top_k_top_p,
    _launch_top_k_top_p,
)
define(
    "atb::_npu_matmul_add_fp32(Tensor x, Tensor weight, Tensor(a!) C) -> ()",
    lambda x, weight, total: total.addmm_(x.float().T, weight.float()),
)
define(  # memory formats are not emulated: the values and the logical layout stay as they are
    "npu::npu_format_cast(Tensor input, int acl_format) -> Tensor",
    lambda x, acl_format: x,
    lambda x, acl_format: x.new_empty(x.shape),
)
