"""vllm-ascend's own CANN ops, `torch.ops._C_ascend`. They follow its csrc/ folder."""

import torch
from torch import Tensor

from ascend_spec.emulator.ops.registry import declare, define, require, require_one_float_type

_MOST_DIMENSIONS = 8


def _add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    """float16 is rounded at each step. bfloat16 keeps the sum and the scaled value in float32."""
    working = torch.float32 if x1.dtype == torch.bfloat16 else x1.dtype
    total = x1.to(working) + x2.to(working)
    wide = total.float()
    rstd = (wide * wide).mean(tuple(range(-gamma.ndim, 0)), keepdim=True).add_(epsilon).rsqrt_()
    y = (wide * rstd).to(x1.dtype).to(working).mul_(gamma)
    return y if beta is None else y.add_(beta), rstd, total


def _add_rms_norm_bias_meta(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    rstd = x1.new_empty((*x1.shape[: -gamma.ndim], *[1] * gamma.ndim), dtype=torch.float32)
    return x1.new_empty(x1.shape), rstd, x1.new_empty(x1.shape)


def _check_add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> None:
    require_one_float_type(x1, x2, gamma, gamma if beta is None else beta)
    require(1 <= x1.ndim <= _MOST_DIMENSIONS, f"x1 must have 1 to {_MOST_DIMENSIONS} dimensions")
    require(x1.numel(), "x1 must not be empty")
    require(x1.shape == x2.shape, "x1 and x2 must have one shape")
    require(gamma.shape == x1.shape[-gamma.ndim :], "gamma must match x1's last dimensions")
    require(beta is None or beta.shape == gamma.shape, "beta must be shaped like gamma")
    require(epsilon >= 0, "epsilon must not be negative")


def register() -> None:
    define(
        "_C_ascend::npu_add_rms_norm_bias(Tensor x1, Tensor x2, Tensor gamma, Tensor? beta=None,"
        " float epsilon=1e-6) -> (Tensor y, Tensor rstd, Tensor x)",
        _add_rms_norm_bias,
        _add_rms_norm_bias_meta,
        _check_add_rms_norm_bias,
    )
    # No dense model runs these, but the host gives them Meta kernels as it loads its ops.
    declare(
        "_C_ascend::get_masked_input_and_mask(Tensor input, int org_vocab_start_index,"
        " int org_vocab_end_index, int num_org_vocab_padding, int added_vocab_start_index,"
        " int added_vocab_end_index) -> (Tensor masked_input, Tensor mask)",
        lambda ids, *_: (torch.empty_like(ids), torch.empty_like(ids, dtype=torch.bool)),
    )
    declare(
        "_C_ascend::bgmv_expand(Tensor! x, Tensor! weight, Tensor! indices, Tensor! y,"
        " int slice_offset, int slice_size) -> Tensor",
        lambda x, weight, indices, y, *_: torch.empty_like(y),
    )
    declare(
        "_C_ascend::sgmv_expand(Tensor! x, Tensor! weight, Tensor! lora_indices, Tensor! seq_len,"
        " Tensor! y, int slice_offset, int slice_size) -> Tensor",
        lambda x, weight, indices, lengths, y, *_: torch.empty_like(y),
    )
