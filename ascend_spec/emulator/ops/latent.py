"""What surrounds attention in an MLA layer: rotation, the cache write and the value product."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch._ops import OpOverload

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.dispatch import Argument, Operands, map_arguments
from ascend_spec.emulator.ops.attention_contract import LATENT_SIZE, ROTARY_SIZE
from ascend_spec.emulator.ops.kv_cache import write_rows
from ascend_spec.emulator.ops.registry import (
    define,
    require,
    require_contiguous,
    require_one_float_type,
)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turns each pair of neighbours. The result has all even elements ahead of the odd ones."""
    even, odd = x[..., 0::2].float(), x[..., 1::2].float()
    return (torch.cat((even, odd), -1) * cos + torch.cat((-odd, even), -1) * sin).to(x.dtype)


def _check_angles(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    require_one_float_type(x, cos, sin)
    require_contiguous(cos=cos, sin=sin)
    shapes = [(len(x), 1, rows, ROTARY_SIZE) for rows in (x.shape[2], 1)]
    require(cos.shape == sin.shape and cos.shape in shapes, f"cos and sin must be {shapes[0]}")


def _check_rotate(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    require(x.ndim == 4 and x.shape[-1] == ROTARY_SIZE, "x must be (B, N, S, 64)")
    _check_angles(x, cos, sin)


def _store(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    slots: Tensor,
    rotary_cache: Tensor,
    latent_cache: Tensor,
    *,
    out: list[Tensor],
    epsilon: float = 1e-5,
    is_output_kv: bool = False,
    **_: object,
) -> None:
    live = slots[slots > 0]  # the host warms up with slot 0 in every row. No request owns it
    require(len(live.unique()) == len(live), "a slot is repeated")
    latent = torch.rms_norm(kv[..., :LATENT_SIZE].float(), [LATENT_SIZE], gamma.float(), epsilon)
    rows = _rotate(kv[..., LATENT_SIZE:], cos, sin), latent.to(kv.dtype)
    rotary, latent = (part.flatten(0, 2)[:, None] for part in rows)
    write_rows(rotary, latent, rotary_cache, latent_cache, slots)
    if is_output_kv:
        for destination, part in zip(out, rows, strict=True):
            destination.copy_(part)


def _check_store(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    slots: Tensor,
    rotary_cache: Tensor,
    latent_cache: Tensor,
    *,
    c_kv_scale: Tensor | None = None,
    cache_mode: str = "Norm",
    **_: object,
) -> None:
    require(cache_mode in ("PA", "PA_BNSD"), f"cache_mode {cache_mode} is not emulated")
    require(c_kv_scale is None, "a quantised KV cache is not emulated")
    require_one_float_type(kv, gamma, rotary_cache, latent_cache)
    require_contiguous(k_cache=rotary_cache, ckv_cache=latent_cache)
    fits = kv.ndim == 4 and kv.shape[1::2] == (1, LATENT_SIZE + ROTARY_SIZE)
    require(fits and gamma.shape == (LATENT_SIZE,), "kv must be (B, 1, S, 576), and gamma (512,)")
    _check_angles(kv, cos, sin)
    require(slots.dtype == torch.int64, f"slots must be int64, not {slots.dtype}")
    tokens = kv.shape[0] * kv.shape[2]
    require(slots.shape == (tokens,), f"there are {tuple(slots.shape)} slots for {tokens} tokens")
    for cache, size in ((rotary_cache, ROTARY_SIZE), (latent_cache, LATENT_SIZE)):
        require(cache.shape[2:] == (1, size), f"a cache must be (blocks, block_size, 1, {size})")


def _store_results(kv: Tensor, *others: Tensor, **_: object) -> tuple[Tensor, ...]:
    """Both caches themselves, and room for the new rows."""
    rows = (kv.new_empty(*kv.shape[:-1], size) for size in (ROTARY_SIZE, LATENT_SIZE))
    return (*others[-2:], *rows)


def _launch_store(
    op: OpOverload, kernel: Callable[..., None], args: tuple, kwargs: dict[str, Argument]
) -> tuple[Tensor, ...]:
    results, operands = _store_results(*args), Operands(op.name())
    host_args, host_kwargs = map_arguments(operands, args, kwargs | {"out": results[2:]})
    streams.launch(operands.task(lambda: kernel(*host_args, **host_kwargs)))
    return results


def _product(x: Tensor, weight: Tensor, *, perm_x1: list[int] | None = None, **_: object) -> Tensor:
    product = x.permute(perm_x1 or (0, 1, 2)).float() @ weight.float()
    return product.transpose(0, 1).to(x.dtype).contiguous()


def _check_product(
    x: Tensor,
    weight: Tensor,
    *,
    perm_x1: list[int] | None = None,
    perm_x2: list[int] | None = None,
    perm_y: list[int] | None = None,
) -> None:
    require_one_float_type(x, weight)
    require(x.ndim == weight.ndim == 3, "both matrices must be 3-D")
    require(perm_x1 in (None, [0, 1, 2], [1, 0, 2]), "perm_x1 must be (0, 1, 2) or (1, 0, 2)")
    require(perm_x2 in (None, [0, 1, 2]), "only a weight as it is stored is emulated")
    require(perm_y in (None, [1, 0, 2]), "perm_y must be (1, 0, 2)")
    batch, inner, outer = weight.shape
    require(x.permute(perm_x1 or (0, 1, 2)).shape[::2] == (batch, inner), "the shapes do not fit")
    require(inner % 16 == outer % 16 == 0, "the weight's last two sizes must be multiples of 16")
    last_axis = inner * (batch if perm_x1 == [1, 0, 2] else 1)
    require(max(batch, last_axis, outer) < 65536, "a size exceeds 65535")


define(
    "npu::npu_interleave_rope(Tensor x, Tensor cos, Tensor sin) -> Tensor",
    _rotate,
    lambda x, cos, sin: x.new_empty(x.shape),
    _check_rotate,
)
define(
    "npu::npu_kv_rmsnorm_rope_cache(Tensor kv, Tensor gamma, Tensor cos, Tensor sin, Tensor index,"
    " Tensor(a!) k_cache, Tensor(b!) ckv_cache, *, Tensor? c_kv_scale=None, float epsilon=1e-5,"
    ' str cache_mode="Norm", bool is_output_kv=False) -> (Tensor(a!), Tensor(b!), Tensor, Tensor)',
    _store,
    _store_results,
    _check_store,
    _launch_store,
)
define(
    "npu::npu_transpose_batchmatmul(Tensor input, Tensor weight, *, int[]? perm_x1=None,"
    " int[]? perm_x2=None, int[]? perm_y=None) -> Tensor",
    _product,
    _product,
    _check_product,
)
