"""Quantising activations, and the products of quantised linear layers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ascend_spec.emulator import launcher
from ascend_spec.emulator.ops.integers import (
    as_float,
    integer_matmul,
    quantise_rows,
    round_to_int8,
    swiglu,
    unpack_int4,
)
from ascend_spec.emulator.ops.registry import (
    HALF_TYPES,
    define,
    define_call,
    require,
    require_one_float_type,
    unwritten,
)

_INT8_CODES = (1, 12)  # torch.int8 and torch.qint8, as they reach an argument of type int
_LONGEST_AXIS = 65535
_GROUP_ALIGNMENT = 32
_SWIGLU_ALIGNMENT = 64

_F16, _BF16, _F32, _I32, _I64 = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.int32,
    torch.int64,
)
# The result's type, and whether rows have scales: the types of the columns' scale, and of the bias.
_PRODUCT_TYPES = {
    (_F16, False): ((_I64, _F32), (_I32,)),
    (_F16, True): ((_F32,), (_I32, _BF16, _F32)),
    (_BF16, False): ((_F32, _BF16), (_I32, _BF16, _F32)),
    (_BF16, True): ((_F32, _BF16), (_I32, _BF16, _F32)),
    (_I32, False): ((_F32, _BF16), (_I32,)),
}


def _int8(x: Tensor, *args: object, **options: object) -> Tensor:
    return x.new_empty(x.shape, dtype=torch.int8)


def _row_scales(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[:-1], dtype=torch.float32)


def _quantize(
    x: Tensor, scales: Tensor, zeros: Tensor | None, dtype: int, axis: int = 1, divide: bool = True
) -> Tensor:
    scaled = x.float() / scales if divide else x.float() * scales
    return round_to_int8(scaled if zeros is None else scaled + zeros)


def _check_quantize(
    x: Tensor, scales: Tensor, zeros: Tensor | None, dtype: int, axis: int = 1, divide: bool = True
) -> None:
    require(dtype in _INT8_CODES, "only int8 is emulated")
    require(axis in (-1, x.ndim - 1), "only scales along the last axis are emulated")
    require(scales.shape in (x.shape[-1:], (1,)), "there must be one scale, or one a column")
    require(zeros is None or zeros.shape == scales.shape, "there must be one zero point a scale")
    require_one_float_type(x, *() if divide else (scales, scales if zeros is None else zeros))


def _check_dynamic_quant(x: Tensor, dst_type: int | None = None, **options: object) -> None:
    require(not options, f"{', '.join(options)}: not emulated")
    require(dst_type in (None, *_INT8_CODES), "only int8 is emulated")
    require(x.dtype in HALF_TYPES, "the input must be float16 or bfloat16")
    require(x.ndim > 1, "the input must have two dimensions or more")


def _check_product_sizes(x: Tensor, inner: int, outer: int) -> None:
    require(x.numel() and x.shape[-1] == inner, "x must not be empty, and must fit the weight")
    require(max(inner, outer) <= _LONGEST_AXIS, f"a size of the weight exceeds {_LONGEST_AXIS}")


@dataclass
class _QuantMatmul:
    x1: Tensor
    x2: Tensor  # [in, out]
    scale: Tensor
    pertoken_scale: Tensor | None = None
    bias: Tensor | None = None
    output_dtype: torch.dtype = torch.int8

    def check(self) -> None:
        x, weight, by_row, bias = self.x1, self.x2, self.pertoken_scale, self.bias
        require(x.dtype == weight.dtype == torch.int8, "only int8 by int8 is emulated")
        require(x.ndim >= weight.ndim == 2, "only a weight of two dimensions is emulated")
        _check_product_sizes(x, *weight.shape)
        scales, biases = _PRODUCT_TYPES.get((self.output_dtype, by_row is not None), ((), ()))
        require(
            self.scale.dtype in scales and (bias is None or bias.dtype in biases),
            f"a {self.output_dtype} result takes a scale of {scales}, and a bias of {biases}",
        )
        require(self.scale.shape in (weight.shape[1:], (1,)), "there must be one scale a column")
        require(bias is None or bias.shape == weight.shape[1:], "there must be one bias a column")
        require(
            by_row is None or (by_row.dtype, by_row.shape) == (_F32, x.shape[-2:-1]),
            "pertoken_scale must have one float32 a row",
        )

    def meta(self) -> Tensor:
        return self.x1.new_empty((*self.x1.shape[:-1], self.x2.shape[1]), dtype=self.output_dtype)

    def run(self) -> Tensor:
        """An integer bias is added before the scales, and a float one after."""
        product, bias = integer_matmul(self.x1, self.x2), self.bias
        if bias is not None and bias.dtype == _I32:
            product, bias = product + bias, None
        if self.output_dtype == _I32:
            return product
        scaled = product * as_float(self.scale)
        if self.pertoken_scale is not None:
            scaled *= self.pertoken_scale[:, None]
        return scaled if bias is None else scaled + bias


@dataclass
class _WeightQuantMatmul:
    x: Tensor
    weight: Tensor  # [in, out / 8]
    antiquant_scale: Tensor  # [groups, out]
    antiquant_group_size: int = 0

    def check(self) -> None:
        x, scale, group = self.x, self.antiquant_scale, self.antiquant_group_size
        require(x.dtype == scale.dtype in HALF_TYPES, "x and the scales must have one half type")
        require(self.weight.dtype == _I32, "only 4-bit weights are emulated")
        require(x.ndim == self.weight.ndim == 2, "x and the weight must have two dimensions")
        inner, outer = len(self.weight), 8 * self.weight.shape[1]
        _check_product_sizes(x, inner, outer)
        require(
            group in range(_GROUP_ALIGNMENT, inner, _GROUP_ALIGNMENT),
            f"a group must be a multiple of {_GROUP_ALIGNMENT}, and smaller than a row of x",
        )
        require(scale.shape == (-(-inner // group), outer), "the scales must be [groups, out]")

    def meta(self) -> Tensor:
        return self.x.new_empty((self.x.shape[0], self.antiquant_scale.shape[1]))

    def run(self) -> Tensor:
        scales = self.antiquant_scale.repeat_interleave(self.antiquant_group_size, dim=0)
        return self.x.float() @ (unpack_int4(self.weight) * scales[: len(self.weight)]).float()


@dataclass
class _DequantSwigluQuant:
    """Follows the host's kernel, in which both modes take the gate from the left half."""

    x: Tensor
    weight_scale: Tensor  # [width], or [groups, width]
    activation_scale: Tensor
    group_index: Tensor | None = None  # each group's count of rows
    quant_mode: int = 0
    swiglu_mode: int = 0
    clamp_limit: float = 0.0

    def check(self) -> None:
        x, counts = self.x, self.group_index
        require(
            (x.dtype, x.ndim, self.quant_mode) == (_I32, 2, 1),
            "only int32 rows, quantised dynamically, are emulated",
        )
        require(x.shape[1] % _SWIGLU_ALIGNMENT == 0, f"{_SWIGLU_ALIGNMENT} must divide x's width")
        require(
            self.weight_scale.dtype == self.activation_scale.dtype == _F32, "scales must be float32"
        )
        require(counts is None or counts.dtype == _I64, "group_index must be int64")
        groups = 1 if counts is None else len(counts)
        require(
            self.weight_scale.numel() == groups * x.shape[1],
            "each group needs one weight_scale a column",
        )
        require(self.activation_scale.numel() == len(x), "there must be one activation_scale a row")

    def meta(self) -> tuple[Tensor, Tensor]:
        return _int8(self.x[:, ::2]), _row_scales(self.x)

    def run(self) -> tuple[Tensor, Tensor]:
        by_column = self.weight_scale.view(-1, self.x.shape[1])
        counts = len(self.x) if self.group_index is None else self.group_index
        by_column = by_column.repeat_interleave(counts, dim=0)
        live = len(by_column)
        values = self.x[:live] * by_column * self.activation_scale.view(-1, 1)[:live]
        rows, scales = (unwritten(each.shape, each.dtype) for each in self.meta())
        rows[:live], scales[:live] = quantise_rows(
            swiglu(values, self.clamp_limit * self.swiglu_mode)
        )
        return rows, scales


def _add_and_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor]:
    total = x1.float() + x2.float()
    normed = torch.rms_norm(total, gamma.shape, gamma.float(), epsilon)
    return total, normed if beta is None else normed + beta


def _check_add_and_norm(x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None) -> None:
    beta = gamma if beta is None else beta
    require(
        x1.dtype == x2.dtype == gamma.dtype == beta.dtype in HALF_TYPES,
        "the inputs must have one half type",
    )
    require(x1.shape == x2.shape, "x1 and x2 must have one shape")
    require(gamma.shape == beta.shape == x1.shape[-1:], "gamma and beta must match a row")


@dataclass
class _NormQuant:
    x1: Tensor
    x2: Tensor
    gamma: Tensor
    scales1: Tensor
    zero_points1: Tensor
    beta: Tensor | None = None
    epsilon: float = 1e-6

    def check(self) -> None:
        _check_add_and_norm(self.x1, self.x2, self.gamma, self.beta)
        wanted = (_BF16, _BF16) if self.x1.dtype == _BF16 else (_F32, _I32)
        require(
            (self.scales1.dtype, self.zero_points1.dtype) == wanted,
            f"the scales and zero points must be {wanted}",
        )
        require(
            self.scales1.shape == self.zero_points1.shape == self.gamma.shape,
            "the scales and zero points must be shaped like gamma",
        )

    def meta(self) -> tuple[Tensor, ...]:
        return _int8(self.x1), _int8(self.x1), self.x1.new_empty(self.x1.shape)

    def run(self) -> tuple[Tensor, ...]:
        total, normed = _add_and_norm(self.x1, self.x2, self.gamma, self.beta, self.epsilon)
        rows = round_to_int8(normed / self.scales1 + self.zero_points1)
        return rows, unwritten((), torch.int8), total


@dataclass
class _NormDynamicQuant:
    x1: Tensor
    x2: Tensor
    gamma: Tensor
    beta: Tensor | None = None
    epsilon: float = 1e-6
    output_mask: Sequence[bool] = ()

    def check(self) -> None:
        _check_add_and_norm(self.x1, self.x2, self.gamma, self.beta)
        require(list(self.output_mask) in ([], [True, False]), "only the first output is emulated")

    def meta(self) -> tuple[Tensor, ...]:
        x = self.x1
        return _int8(x), _int8(x), x.new_empty(x.shape), _row_scales(x), _row_scales(x)

    def run(self) -> tuple[Tensor, ...]:
        total, normed = _add_and_norm(self.x1, self.x2, self.gamma, self.beta, self.epsilon)
        rows, scales = quantise_rows(normed)
        return rows, unwritten((), torch.int8), total, scales, unwritten((), _F32)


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
    lambda x, **_: quantise_rows(x),
    lambda x, **_: (_int8(x), _row_scales(x)),
    _check_dynamic_quant,
)
define_call(
    "npu::npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? pertoken_scale=None,"
    " Tensor? bias=None, ScalarType? output_dtype=None) -> Tensor",
    _QuantMatmul,
)
define_call(
    "npu::npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale, *,"
    " int antiquant_group_size=0) -> Tensor",
    _WeightQuantMatmul,
)
define_call(
    "_C_ascend::npu_dequant_swiglu_quant(Tensor x, *, Tensor weight_scale,"
    " Tensor activation_scale, Tensor? bias=None, Tensor? quant_scale=None,"
    " Tensor? quant_offset=None, Tensor? group_index=None, bool activate_left=True,"
    " int quant_mode=0, int swiglu_mode=0, float clamp_limit=0.0"
    + ", float glu_alpha=1.0, float glu_bias=0.0" * launcher.has_runner_v2()
    + ") -> (Tensor y, Tensor scale)",
    _DequantSwigluQuant,
)
define_call(
    "npu::npu_add_rms_norm_quant(Tensor x1, Tensor x2, Tensor gamma, Tensor scales1,"
    " Tensor zero_points1, Tensor? beta=None, *, float epsilon=1e-06) -> (Tensor, Tensor, Tensor)",
    _NormQuant,
)
define_call(
    "npu::npu_add_rms_norm_dynamic_quant(Tensor x1, Tensor x2, Tensor gamma, *, Tensor? beta=None,"
    " float epsilon=1e-6, bool[2] output_mask=[]) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _NormDynamicQuant,
)
