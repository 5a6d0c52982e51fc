"""Stand-ins for the Triton kernels of a recurrent layer, which the host calls even without Triton.

Each takes the place of the host's function of that name. --like-hardware runs the host's own.
"""

from types import ModuleType
from typing import Any

import torch
import wrapt
from torch import Tensor
from torch.nn.functional import silu

from ascend_spec.emulator import launcher
from ascend_spec.emulator.ops.delta_rule import unit_length
from ascend_spec.emulator.ops.delta_rule_prompts import over_prompts
from ascend_spec.emulator.ops.registry import define, require_one_float_type


def _unit_length(x: Tensor) -> Tensor:
    return unit_length(x).to(x.dtype)


def _over_prompts(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, initial: Tensor, starts: Tensor
) -> tuple[Tensor, Tensor]:
    """A row at a time, where the host works in chunks. Here a state is [heads, k, v]."""
    states = initial.mT.float().clone(memory_format=torch.contiguous_format)
    inputs = (_unit_length(q).float() * q.shape[-1] ** -0.5, _unit_length(k), v, g, beta)
    return over_prompts(states, starts.tolist(), *(x[0] for x in inputs))[None], states.mT


def l2norm_fwd(x: Tensor) -> Tensor:
    return torch.ops.triton_stand_in.l2norm(x)


def chunk_gated_delta_rule(
    *,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor,
    cu_seqlens: Tensor,
    **the_layers_constants: object,
) -> tuple[Tensor, Tensor]:
    return torch.ops.triton_stand_in.delta_rule(q, k, v, g, beta, initial_state, cu_seqlens)


def clear_ssm_states(states: Tensor, has_state: Tensor) -> None:
    states.masked_fill_(~has_state.view(len(states), 1, 1, 1), 0)


def fused_qkvzba_split_reshape_cat(
    qkvz: Tensor, ba: Tensor, key_heads: int, heads: int, key_size: int, value_size: int
) -> tuple[Tensor, ...]:
    """Qwen3-Next's projections are grouped by key head."""
    values = heads // key_heads * value_size
    *qkv, z = qkvz.unflatten(1, (key_heads, -1)).split([key_size, key_size, values, values], 2)
    b, a = (x.flatten(1).contiguous() for x in ba.unflatten(1, (key_heads, -1)).chunk(2, 2))
    return torch.cat([x.flatten(1) for x in qkv], 1), z.reshape(-1, heads, value_size), b, a


def _gated_norm(x: Tensor, weight: Tensor, z: Tensor, eps: float) -> Tensor:
    return torch.rms_norm(x.float(), x.shape[-1:], weight.float(), eps) * silu(z.float())


def layer_norm_fwd_npu(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    *,
    z: Tensor | None,
    group_size: int | None,
    norm_before_gate: bool,
    is_rms_norm: bool,
) -> tuple[Tensor, None, None]:
    """The other two results are for training."""
    if bias is not None or z is None or group_size or not (norm_before_gate and is_rms_norm):
        raise NotImplementedError("this gated norm needs `ascend-spec emulate --like-hardware`")
    return torch.ops.triton_stand_in.gated_norm(x, weight, z, eps), None, None


def _like_the_first(x: Tensor, *others: object) -> Tensor:
    return x.new_empty(x.shape)


define("triton_stand_in::l2norm(Tensor x) -> Tensor", _unit_length, _like_the_first)
define(
    "triton_stand_in::gated_norm(Tensor x, Tensor weight, Tensor z, float eps) -> Tensor",
    _gated_norm,
    _like_the_first,
)
define(
    "triton_stand_in::delta_rule(Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta,"
    " Tensor initial, Tensor starts) -> (Tensor, Tensor)",
    _over_prompts,
    lambda q, k, v, g, beta, initial, starts: (_like_the_first(v), _like_the_first(initial)),
    lambda q, k, v, *others: require_one_float_type(q, k, v),
)


def _replace_in_the_layer(module: ModuleType) -> None:
    own = (l2norm_fwd, chunk_gated_delta_rule, clear_ssm_states, fused_qkvzba_split_reshape_cat)
    vars(module).update({function.__name__: function for function in own})


def _replace_in_the_norm(module: ModuleType) -> None:
    vars(module)["layer_norm_fwd_npu"] = layer_norm_fwd_npu


def _take_float32_prompts(module: ModuleType) -> None:
    """vllm-ascend 0.35 gives `fla_npu` only bfloat16 ones, and its own kernels refuse float32."""
    stock = module.chunk_gated_delta_rule

    def by_type(**call: Any) -> tuple[Tensor, Tensor]:
        return (chunk_gated_delta_rule if call["q"].dtype == torch.float32 else stock)(**call)

    vars(module)["chunk_gated_delta_rule"] = by_type


def register() -> None:
    if launcher.has_runner_v2():
        wrapt.register_post_import_hook(_take_float32_prompts, "vllm_ascend.attention.gdn")
    elif not launcher.runs_triton():
        wrapt.register_post_import_hook(_replace_in_the_layer, "vllm_ascend.ops.gdn")
        wrapt.register_post_import_hook(_replace_in_the_norm, "vllm_ascend.ops.layernorm")
