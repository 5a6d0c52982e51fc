"""vllm-ascend's RMS norm by 1 + weight. The host calls it even when its custom ops are off."""

import torch
from torch import Tensor

from ascend_spec.emulator.ops.registry import define, require, require_one_float_type


def _norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    wide = x.float()
    rstd = (wide * wide).mean(tuple(range(-gamma.ndim, 0)), keepdim=True).add_(epsilon).rsqrt_()
    return wide * rstd * (1 + gamma.float()), rstd


def _meta(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    rstd = x.new_empty((*x.shape[: -gamma.ndim], *[1] * gamma.ndim), dtype=torch.float32)
    return x.new_empty(x.shape), rstd


def _check(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> None:
    require_one_float_type(x, gamma)
    require(gamma.shape == x.shape[-gamma.ndim :], "gamma must match x's last dimensions")


define(
    "_C_ascend::npu_gemma_rms_norm(Tensor x, Tensor gamma, float epsilon=1e-6)"
    " -> (Tensor y, Tensor rstd)",
    _norm,
    _meta,
    _check,
)
