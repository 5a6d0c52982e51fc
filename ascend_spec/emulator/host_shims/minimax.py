"""MiniMax-M2's fused norm and rotation, which the host has only in Triton."""

from types import ModuleType

import torch
import wrapt
from torch import Tensor

from ascend_spec.emulator import launcher


def _split_norm_rotate(
    input: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    q_hidden_size: int,
    kv_hidden_size: int,
    head_dim: int,
    rotary_dim: int,
    eps: float,
    tp_world: int,
    cos: Tensor,
    sin: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """A query or key is normed over all its heads, on all ranks."""
    from vllm.distributed import tensor_model_parallel_all_reduce

    tokens, half = input.shape[0], rotary_dim // 2
    q, k, v = input.float().split([q_hidden_size, kv_hidden_size, kv_hidden_size], dim=-1)
    variances = torch.stack([(x * x).mean(-1) for x in (q, k)], dim=1)
    if tp_world > 1:
        variances = tensor_model_parallel_all_reduce(variances)
    scales = (variances / tp_world + eps).rsqrt()
    cos, sin = (table.view(tokens, 1, -1)[..., :half] for table in (cos, sin))

    def finish(x: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
        heads = (x * scale * weight).view(tokens, -1, head_dim)
        a, b, rest = heads.split([half, half, head_dim - rotary_dim], dim=-1)
        rotated = torch.cat([a * cos - b * sin, b * cos + a * sin, rest], dim=-1)
        return rotated.flatten(1).to(input.dtype)

    v = v.to(input.dtype, memory_format=torch.contiguous_format, copy=True)
    return finish(q, scales[:, :1], q_weight), finish(k, scales[:, 1:], k_weight), v


def _shapes(
    x: Tensor, q_weight: Tensor, k_weight: Tensor, q_size: int, kv_size: int, *_: object
) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape[0], size) for size in (q_size, kv_size, kv_size))


def _define(module: ModuleType) -> None:
    from vllm.utils.torch_utils import direct_register_custom_op

    direct_register_custom_op(
        "split_qkv_tp_rmsnorm_rope",
        _split_norm_rotate,
        fake_impl=_shapes,
        dispatch_key="PrivateUse1",
    )


def register() -> None:
    if not launcher.runs_triton():
        wrapt.register_post_import_hook(_define, "vllm_ascend.patch.worker.patch_minimax_m2")
