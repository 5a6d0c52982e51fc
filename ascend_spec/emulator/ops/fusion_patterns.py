"""Ops that the fusion passes name in their patterns, and that no dense, unquantised model runs.

At start-up the host runs each pattern once, to trace it, so the two that quantise have kernels.
The others only need a schema and shapes. All have their default form alone: int8, by token.
"""

import torch
from torch import Tensor

from ascend_spec.emulator.ops.registry import declare, define, require

_INT8_CODES = (1, 12)  # torch.int8 and torch.qint8, as they reach an argument of type int


def _like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


def _int8(x: Tensor, *args: object, **options: object) -> Tensor:
    return _like(x, torch.int8)


def _row_scales(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[:-1], dtype=torch.float32)


def _round_to_int8(x: Tensor) -> Tensor:
    return x.round().clamp_(-128, 127).to(torch.int8)


def _quantize(
    x: Tensor, scales: Tensor, zeros: Tensor | None, dtype: int, axis: int = 1, divide: bool = True
) -> Tensor:
    scaled = x.float() / scales if divide else x.float() * scales
    return _round_to_int8(scaled if zeros is None else scaled + zeros)


def _check_quantize(
    x: Tensor, scales: Tensor, zeros: Tensor | None, dtype: int, axis: int = 1, divide: bool = True
) -> None:
    require(dtype in _INT8_CODES, "only int8 is emulated")
    require(axis in (-1, x.ndim - 1), "only scales along the last axis are emulated")
    require(scales.shape in (x.shape[-1:], (1,)), "there must be one scale, or one a column")
    require(zeros is None or zeros.shape == scales.shape, "there must be one zero point a scale")


def _dynamic_quant(x: Tensor) -> tuple[Tensor, Tensor]:
    scales = x.float().abs().amax(-1) / 127
    return _round_to_int8(x / scales[..., None]), scales


def _check_dynamic_quant(x: Tensor, **options: object) -> None:
    require(not options, f"{', '.join(options)}: not emulated")
    require(x.dtype in (torch.float16, torch.bfloat16), "the input must be float16 or bfloat16")
    require(x.ndim > 1, "the input must have two dimensions or more")


def _transposed_product(x: Tensor, weight: Tensor, **options: list[int] | None) -> Tensor:
    def permuted(tensor: Tensor, name: str) -> Tensor:
        return tensor.permute(options.get(name) or (0, 1, 2))

    return _like(permuted(permuted(x, "perm_x1") @ permuted(weight, "perm_x2"), "perm_y"))


def register() -> None:
    define(
        "npu::npu_quantize(Tensor input, Tensor scales, Tensor? zero_points, int dtype, int axis=1,"
        " bool div_mode=True) -> Tensor",
        _quantize,
        _int8,
        _check_quantize,
    )
    define(
        "npu::npu_dynamic_quant(Tensor input, *, Tensor? smooth_scales=None,"
        ' Tensor? group_index=None, int? dst_type=None, str quant_mode="pertoken",'
        " float dst_type_max=0.0) -> (Tensor, Tensor)",
        _dynamic_quant,
        lambda x, **_: (_int8(x), _row_scales(x)),
        _check_dynamic_quant,
    )
    declare(
        "npu::npu_add_rms_norm_quant(Tensor x1, Tensor x2, Tensor gamma, Tensor scales1,"
        " Tensor? zero_points1, Tensor? beta=None, Tensor? scales2=None, Tensor? zero_points2=None,"
        " *, int axis=-1, float epsilon=1e-06, bool div_mode=True, int? dst_type=None)"
        " -> (Tensor, Tensor, Tensor)",
        lambda x, *_, **__: (_int8(x), _int8(x), _like(x)),
    )
    declare(
        "npu::npu_add_rms_norm_dynamic_quant(Tensor x1, Tensor x2, Tensor gamma, *,"
        " Tensor? smooth_scale1=None, Tensor? smooth_scale2=None, Tensor? beta=None,"
        " float epsilon=1e-6, bool[2] output_mask=[], ScalarType? y_dtype=None)"
        " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
        lambda x, *_, **__: (_int8(x), _int8(x), _like(x), _row_scales(x), _row_scales(x)),
    )
    declare(
        "npu::npu_add_rms_norm_cast(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)"
        " -> (Tensor, Tensor, Tensor, Tensor)",
        lambda x, *_: (_like(x, torch.float32), _like(x), _row_scales(x)[..., None], _like(x)),
    )
    declare("npu::_npu_dtype_cast(Tensor input, ScalarType dtype) -> Tensor", _like)
    declare(
        "npu::npu_transpose_batchmatmul(Tensor input, Tensor weight, *, Tensor? bias=None,"
        " Tensor? scale=None, int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None,"
        " int? batch_split_factor=1) -> Tensor",
        _transposed_product,
    )
