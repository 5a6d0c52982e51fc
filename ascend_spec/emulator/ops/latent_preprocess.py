"""`mla_preprocess`: all that comes before attention in an MLA layer of a W8A8 decode node.

It is the host's own op, and follows its kernel. That takes bare addresses, so every tensor must be
contiguous and of just the type that it reads.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ascend_spec.emulator.ops.attention_contract import LATENT_SIZE, ROTARY_SIZE
from ascend_spec.emulator.ops.integers import as_float, integer_matmul, round_to_int8
from ascend_spec.emulator.ops.kv_cache import write_rows
from ascend_spec.emulator.ops.registry import HALF_TYPES, define_call, require, require_contiguous

_MOST_TOKENS = 1024
_EPSILON = 1e-6  # whatever the model's
_TILE = 32


def _project(
    x: Tensor, scale: Tensor, offset: Tensor, tiles: Tensor, bias: Tensor, descale: Tensor
) -> Tensor:
    """`tiles` is the weight [out, in], laid out as [1, in / 32, out, 32]."""
    weight = tiles[0].transpose(1, 2).flatten(0, 1)
    return (integer_matmul(round_to_int8(x.float() / scale + offset), weight) + bias) * as_float(
        descale
    )


def _norm(x: Tensor, gamma: Tensor) -> Tensor:
    return torch.rms_norm(x, gamma.shape, gamma.float(), _EPSILON)


@dataclass
class _Preprocess:
    x: Tensor
    wdqkv: Tensor  # gives the latent part, the rotary key and the compressed query, in that order
    descale0: Tensor
    gamma1: Tensor
    beta1: Tensor
    wuq: Tensor
    descale1: Tensor
    gamma2: Tensor
    cos: Tensor
    sin: Tensor
    wuk: Tensor  # [heads, 128, 512]
    kv_cache: Tensor
    kv_cache_rope: Tensor
    slots: Tensor
    quant_scale0: Tensor
    quant_offset0: Tensor
    bias0: Tensor
    quant_scale1: Tensor
    quant_offset1: Tensor
    bias1: Tensor
    ctkv_scale: Tensor  # this and the next serve an int8 cache only
    q_nope_scale: Tensor
    cache_mode: str
    quant_mode: str
    enable_inner_out: bool
    q_out0: Tensor
    kv_cache_out0: Tensor
    q_out1: Tensor
    kv_cache_out1: Tensor
    inner_out: Tensor

    def _layout(self) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
        (tokens, hidden), (heads, plain, _), rank = self.x.shape, self.wuk.shape, len(self.gamma1)
        half, blocks = self.x.dtype, (*self.kv_cache_out0.shape[:2], 1)
        descale = torch.float32 if half == torch.bfloat16 else torch.int64
        first, second = LATENT_SIZE + ROTARY_SIZE + rank, heads * (plain + ROTARY_SIZE)
        return {
            "wdqkv": (torch.int8, (1, hidden // _TILE, first, _TILE)),
            "wuq": (torch.int8, (1, rank // _TILE, second, _TILE)),
            "wuk": (half, (heads, plain, LATENT_SIZE)),
            "descale0": (descale, (first,)),
            "descale1": (descale, (second,)),
            "bias0": (torch.int32, (first,)),
            "bias1": (torch.int32, (second,)),
            "gamma2": (half, (LATENT_SIZE,)),
            "slots": (torch.int32, (tokens,)),
            "q_out0": (half, (tokens, heads, LATENT_SIZE)),
            "q_out1": (half, (tokens, heads, ROTARY_SIZE)),
            "kv_cache_out0": (half, (*blocks, LATENT_SIZE)),
            "kv_cache_out1": (half, (*blocks, ROTARY_SIZE)),
            **dict.fromkeys(("gamma1", "beta1"), (half, (rank,))),
            **dict.fromkeys(("cos", "sin"), (half, (tokens, ROTARY_SIZE))),
            **dict.fromkeys(("quant_scale0", "quant_scale1"), (half, (1,))),
            **dict.fromkeys(("quant_offset0", "quant_offset1"), (torch.int8, (1,))),
        }

    def check(self) -> None:
        modes = (self.cache_mode, self.quant_mode, self.enable_inner_out)
        require(modes == ("krope_ctkv", "per_tensor_quant_asymm", False), f"{modes}: not emulated")
        require(self.x.dtype in HALF_TYPES, "the states must be float16 or bfloat16")
        require(0 < len(self.x) <= _MOST_TOKENS, f"it takes 1 to {_MOST_TOKENS} tokens")
        require_contiguous(hiddenState=self.x)
        for name, wanted in self._layout().items():
            tensor = getattr(self, name)
            given = (tensor.dtype, tuple(tensor.shape))
            require(given == wanted, f"{name} must be {wanted}, but is {given}")
            require_contiguous(**{name: tensor})

    def meta(self) -> None:
        """Its results are arguments."""

    def _rotate(self, x: Tensor) -> Tensor:
        """By halves: the host has put the weights' even rows ahead of the odd ones."""
        a, b = x.chunk(2, dim=-1)
        return x * self.cos[:, None] + torch.cat([-b, a], dim=-1) * self.sin[:, None]

    def run(self) -> None:
        half = self.x.dtype
        first = _project(
            self.x, self.quant_scale0, self.quant_offset0, self.wdqkv, self.bias0, self.descale0
        )
        latent, key, query = first[:, None].split([LATENT_SIZE, ROTARY_SIZE, len(self.gamma1)], -1)
        rows = _norm(latent, self.gamma2).to(half), self._rotate(key).to(half)
        write_rows(*rows, self.kv_cache_out0, self.kv_cache_out1, self.slots)

        query = _norm(query[:, 0], self.gamma1) + self.beta1
        query = _project(
            query, self.quant_scale1, self.quant_offset1, self.wuq, self.bias1, self.descale1
        )
        plain, rotary = query.unflatten(1, (len(self.wuk), -1)).split(
            [self.wuk.shape[1], ROTARY_SIZE], -1
        )
        self.q_out0.copy_(torch.einsum("thp,hpl->thl", plain, self.wuk.float()))
        self.q_out1.copy_(self._rotate(rotary))


define_call(
    "_C_ascend::mla_preprocess(Tensor hiddenState, Tensor wdqkv, Tensor descale0, Tensor gamma1,"
    " Tensor beta1, Tensor wuq, Tensor descale1, Tensor gamma2, Tensor cos, Tensor sin, Tensor wuk,"
    " Tensor kv_cache, Tensor kv_cache_rope, Tensor slotmapping, Tensor quant_scale0,"
    " Tensor quant_offset0, Tensor bias0, Tensor quant_scale1, Tensor quant_offset1, Tensor bias1,"
    " Tensor ctkv_scale, Tensor q_nope_scale, str cache_mode, str quant_mode,"
    " bool enable_inner_out, Tensor(a!) q_out0, Tensor(b!) kv_cache_out0, Tensor(c!) q_out1,"
    " Tensor(d!) kv_cache_out1, Tensor(e!) inner_out) -> ()",
    _Preprocess,
)
