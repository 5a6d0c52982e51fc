"""The experts' products: consecutive groups of rows, each multiplied by a weight of its own."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ascend_spec.emulator.device.matmul import matmul
from ascend_spec.emulator.ops.integers import (
    as_float,
    integer_matmul,
    quantise_rows,
    swiglu,
    unpack_int4,
)
from ascend_spec.emulator.ops.registry import (
    FLOAT_TYPES,
    HALF_TYPES,
    define_call,
    require,
    require_one_float_type,
    unwritten,
)

_MOST_GROUPS = 1024
_INNER_LIMIT = 65536
_WIDEST_SWIGLU = 10240
_SUMS, _COUNTS = 0, 1
_W8A8_SCALES = {
    torch.bfloat16: torch.bfloat16,
    torch.float16: torch.float32,
}  # by the result's type


def _one(tensors: Sequence[Tensor]) -> Tensor:
    require(len(tensors) == 1, "only lists of one tensor are emulated")
    return tensors[0]


@dataclass
class _Groups:
    """Float weights have no scale, 8-bit ones have both, and 4-bit ones a bias as well."""

    x: Tensor  # [rows, in]
    weight: Tensor  # [groups, in, out], or as int32 [groups, in, out / 8]
    group_list: Tensor
    group_list_type: int
    scale: Tensor | None = None  # [groups, out]. With 4 bits also [groups, parts of in, out]
    row_scale: Tensor | None = None
    bias: Tensor | None = None  # [groups, out]

    @property
    def has_four_bits(self) -> bool:
        return self.weight.dtype == torch.int32

    @property
    def width(self) -> int:
        return self.weight.shape[2] * (8 if self.has_four_bits else 1)

    def check(self) -> None:
        x, weight, groups = self.x, self.weight, self.group_list
        require(
            x.ndim == 2 and weight.ndim == 3 and x.shape[1] == weight.shape[1],
            "x must be [rows, in], and the weight [groups, in, out]",
        )
        require(
            max(x.shape[1], self.width) < _INNER_LIMIT, f"in and out must be below {_INNER_LIMIT}"
        )
        require(len(weight) <= _MOST_GROUPS, f"there may be {_MOST_GROUPS} groups at most")
        require(
            (groups.dtype, groups.shape) == (torch.int64, weight.shape[:1]),
            "group_list must have one int64 a group",
        )
        require(self.group_list_type in (_SUMS, _COUNTS), "only sums and counts are emulated")
        if self.scale is None:
            require_one_float_type(x, weight)
            require(self.row_scale is None, "float rows take no scales")
            wanted = (
                torch.float16 if x.dtype == torch.float16 else torch.float32,
                weight.shape[::2],
            )
            fits = self.bias is None or (self.bias.dtype, self.bias.shape) == wanted
            require(fits, f"the bias must be {wanted[0]}, [groups, out]")
        else:
            self._check_scales(self.scale)

    def _check_scales(self, scale: Tensor) -> None:
        x, by_row, bias, columns = self.x, self.row_scale, self.bias, (len(self.weight), self.width)
        require(x.dtype == torch.int8, "with scales, x must be int8")
        require(
            by_row is not None and (by_row.dtype, by_row.shape) == (torch.float32, x.shape[:1]),
            "each row needs a float32 scale",
        )
        if self.has_four_bits:
            parts = scale.shape[1:-1].numel()
            require(
                scale.dtype == torch.int64
                and (len(scale), scale.shape[-1]) == columns
                and x.shape[1] % parts == 0,
                "4-bit weights need int64 scales, [groups, parts of in, out]",
            )
            require(
                bias is not None and (bias.dtype, bias.shape) == (torch.float32, columns),
                "4-bit weights need a float32 bias, [groups, out]",
            )
        else:
            require(bias is None, "a bias is not emulated for 8-bit weights")
            require(
                self.weight.dtype == torch.int8, "with scales, the weight must be int8 or int32"
            )
            require(
                scale.dtype in FLOAT_TYPES and scale.shape == columns,
                "8-bit weights need float scales, [groups, out]",
            )

    def multiply(self) -> Tensor:
        """The rows that the groups cover. Under expert parallelism they are fewer than x has."""
        ends = self.group_list.tolist()
        ends = list(itertools.accumulate(ends)) if self.group_list_type == _COUNTS else ends
        require(
            ends[-1] <= len(self.x), f"the groups hold {ends[-1]} rows, but x has {len(self.x)}"
        )
        require(sorted([0, *ends]) == [0, *ends], "a group has a negative size")
        out = self.x.new_empty(
            (ends[-1], self.width), dtype=self.x.dtype if self.scale is None else torch.float32
        )
        for group, (start, end) in enumerate(itertools.pairwise([0, *ends])):
            if start < end:
                self._multiply_group(group, self.x[start:end], out[start:end])
        return out if self.row_scale is None else out.mul_(self.row_scale[: len(out), None])

    def _multiply_group(self, group: int, x: Tensor, out: Tensor) -> None:
        weight = self.weight[group]
        if self.scale is None:
            matmul(x, weight, out=out)
            if self.bias is not None:
                out.add_(self.bias[group])
        elif self.bias is None:
            torch.mul(integer_matmul(x, weight), self.scale[group].float(), out=out)
        else:  # the NPU multiplies x - 8, as two 4-bit halves, and the bias makes up for the 8
            scales = as_float(self.scale[group]).view(-1, 1, self.width)
            values = unpack_int4(weight).view(len(scales), -1, self.width) * scales
            torch.addmm(self.bias[group], x.float() - 8, values.flatten(0, 1), out=out)

    def padded(self, rows: Tensor) -> Tensor:
        if len(rows) == len(self.x):
            return rows
        return torch.cat([rows, unwritten((len(self.x) - len(rows), *rows.shape[1:]), rows.dtype)])


class _GroupedMatmul:
    def __init__(
        self,
        x: Sequence[Tensor],
        weight: Sequence[Tensor],
        *,
        group_list: Tensor,
        bias: Sequence[Tensor] | None = None,
        scale: Sequence[Tensor] | None = None,
        per_token_scale: Sequence[Tensor] | None = None,
        split_item: int = 0,
        group_type: int | None = None,
        group_list_type: int = 0,
        output_dtype: torch.dtype | None = None,
    ) -> None:
        require(split_item in (2, 3) and group_type == 0, "only one result, by rows, is emulated")
        optional = (_one(each) if each else None for each in (scale, per_token_scale, bias))
        self._groups = _Groups(_one(x), _one(weight), group_list, group_list_type, *optional)
        self._dtype = output_dtype or x[0].dtype

    def check(self) -> None:
        groups, dtype = self._groups, self._dtype
        groups.check()
        if groups.scale is None:
            require(dtype == groups.x.dtype, "the result must have the type of x")
        else:
            require(dtype in HALF_TYPES, "only float16 and bfloat16 results are emulated")
            wanted = torch.int64 if groups.has_four_bits else _W8A8_SCALES[dtype]
            require(groups.scale.dtype == wanted, f"a {dtype} result needs {wanted} scales")

    def meta(self) -> list[Tensor]:
        x = self._groups.x
        return [x.new_empty((x.shape[0], self._groups.width), dtype=self._dtype)]

    def run(self) -> list[Tensor]:
        return [self._groups.padded(self._groups.multiply())]


@dataclass
class _SwigluQuant:
    """An expert's first product, its activation, and the rows quantised for the second."""

    groups: _Groups
    limit: float
    gives_offset: bool  # which the op never writes

    def check(self) -> None:
        self.groups.check()
        require(self.groups.width <= _WIDEST_SWIGLU, f"out may be {_WIDEST_SWIGLU} at most")
        require(self.limit >= 0, "swiglu_limit must not be negative")

    def meta(self) -> tuple[Tensor, ...]:
        x = self.groups.x
        rows = x.new_empty((x.shape[0], self.groups.width // 2))
        shapes = [x.shape[:1], *[()] * self.gives_offset]
        return rows, *(x.new_empty(shape, dtype=torch.float32) for shape in shapes)

    def run(self) -> tuple[Tensor, ...]:
        results = map(self.groups.padded, quantise_rows(swiglu(self.groups.multiply(), self.limit)))
        return *results, *[unwritten((), torch.float32)] * self.gives_offset


def _eight_bit_swiglu(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    x_scale: Tensor,
    sums: Tensor,
    *,
    bias: Tensor | None = None,
    swiglu_limit: float = 0.0,
) -> _SwigluQuant:
    return _SwigluQuant(_Groups(x, weight, sums, _SUMS, scale, x_scale, bias), swiglu_limit, True)


def _four_bit_swiglu(
    x: Tensor,
    weight: Sequence[Tensor],
    scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    weight_assist_matrix: Sequence[Tensor],
    group_list_type: int = 0,
    swiglu_limit: float = 0.0,
) -> _SwigluQuant:
    require(_one(scale).ndim == 2, "dequant_mode 0 takes one scale a column")
    bias = _one(weight_assist_matrix)
    groups = _Groups(x, _one(weight), group_list, group_list_type, scale[0], x_scale, bias)
    return _SwigluQuant(groups, swiglu_limit, False)


define_call(
    "npu::npu_grouped_matmul(Tensor[] x, Tensor[] weight, *, Tensor group_list,"
    " Tensor[]? bias=None, Tensor[]? scale=None, Tensor[]? per_token_scale=None,"
    " int? split_item=0, int? group_type=None, int? group_list_type=0,"
    " ScalarType? output_dtype=None) -> Tensor[]",
    _GroupedMatmul,
)
define_call(
    "_C_ascend::grouped_matmul_swiglu_quant_weight_nz(Tensor x, Tensor weight,"
    " Tensor weight_scale, Tensor x_scale, Tensor group_list, *, Tensor? bias=None,"
    " float swiglu_limit=0.0) -> (Tensor output, Tensor output_scale, Tensor output_offset)",
    _eight_bit_swiglu,
)
define_call(
    "_C_ascend::grouped_matmul_swiglu_quant_v2(Tensor x, Tensor[] weight, Tensor[] weight_scale,"
    " Tensor x_scale, Tensor group_list, *, Tensor[] weight_assist_matrix, int? dequant_mode=0,"
    " int group_list_type=0, float swiglu_limit=0.0) -> (Tensor output, Tensor output_scale)",
    _four_bit_swiglu,
)
