"""The experts' products: consecutive groups of rows, each multiplied by a weight of its own."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ascend_spec.emulator.device.matmul import matmul
from ascend_spec.emulator.ops.registry import define, require, require_one_float_type, unwritten

_MOST_GROUPS = 1024
_INNER_LIMIT = 65536


def groups(group_list: Tensor, are_counts: bool, rows: int) -> Iterator[tuple[int, slice]]:
    """Each expert that has rows, and those rows. Rows past the last group belong to none."""
    ends = group_list.tolist()
    ends = list(itertools.accumulate(ends)) if are_counts else ends
    require(ends[-1] <= rows, f"the groups hold {ends[-1]} rows, but x has {rows}")
    for expert, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        require(start <= end, "a group has a negative size")
        if start < end:
            yield expert, slice(start, end)


def _grouped(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    group_list: Tensor,
    group_list_type: int = 0,
    **_: object,
) -> list[Tensor]:
    out = unwritten((len(x[0]), weight[0].shape[2]), x[0].dtype)
    for expert, rows in groups(group_list, group_list_type == 1, len(out)):
        matmul(x[0][rows], weight[0][expert], out=out[rows])
    return [out]


def _check(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    group_list: Tensor,
    group_list_type: int = 0,
    split_item: int = 0,
    group_type: int | None = None,
    **others: object,
) -> None:
    require(not others, f"{', '.join(others)}: not emulated")
    require(
        len(x) == len(weight) == 1 and split_item in (2, 3) and group_type == 0,
        "only one x, weight and result, grouped by rows, are emulated",
    )
    require_one_float_type(*x, *weight)
    require(
        x[0].ndim == 2 and weight[0].ndim == 3 and x[0].shape[1] == weight[0].shape[1],
        "x must be [rows, in], and weight [groups, in, out]",
    )
    require(max(weight[0].shape[1:]) < _INNER_LIMIT, f"in and out must be below {_INNER_LIMIT}")
    require(
        group_list.dtype == torch.int64 and group_list.shape == weight[0].shape[:1],
        "group_list must have one int64 a group",
    )
    require(len(group_list) <= _MOST_GROUPS and group_list_type in (0, 1), "unsupported group_list")


define(
    "npu::npu_grouped_matmul(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None,"
    " Tensor[]? scale=None, Tensor[]? offset=None, Tensor[]? antiquant_scale=None,"
    " Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None, Tensor? group_list=None,"
    " int? split_item=0, int? group_type=None, int? group_list_type=0, int? act_type=0,"
    " int[]? tuning_config=None, ScalarType? output_dtype=None) -> Tensor[]",
    _grouped,
    lambda x, weight, **_: [x[0].new_empty((x[0].shape[0], weight[0].shape[2]))],
    _check,
)
