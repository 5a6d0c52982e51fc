"""Ops that the fusion passes name in their patterns, and that only need a schema and shapes."""

import torch
from torch import Tensor

from ascend_spec.emulator.ops.registry import declare


def _like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


def register() -> None:
    declare(
        "npu::npu_add_rms_norm_cast(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)"
        " -> (Tensor, Tensor, Tensor, Tensor)",
        lambda x, *_: (
            _like(x, torch.float32),
            _like(x),
            _like(x[..., :1], torch.float32),
            _like(x),
        ),
    )
    declare("npu::_npu_dtype_cast(Tensor input, ScalarType dtype) -> Tensor", _like)
