"""The gated delta rule over whole prompts, as `fla_npu` fuses it. Here it goes a row at a time."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from ascend_spec.emulator.ops.delta_rule import recur, unit_length
from ascend_spec.emulator.ops.registry import (
    HALF_TYPES,
    define_call,
    require,
    require_contiguous,
    unwritten,
)

_CHUNK = 64


def over_prompts(states: Tensor, starts: list[int], *rows: Tensor) -> Tensor:
    """Advances each request's state. `rows` are the arguments of `recur`, for all requests."""
    output = unwritten(rows[2].shape, torch.float32)
    for state, (start, end) in zip(states, pairwise(starts), strict=True):
        for at, row in enumerate(recur(state, *(x[start:end] for x in rows)), start):
            output[at] = row
    return output


@dataclass
class _Call:
    q: Tensor  # [1, rows, key heads, k], or with the heads first
    k: Tensor
    v: Tensor
    g: Tensor  # [1, rows, heads], in either layout. So is the result
    beta: Tensor
    initial_state: Tensor
    cu_seqlens: list[int]
    chunk_indices: list[int]
    scale: float
    layout: str = "BNSD"
    chunk_size: int = _CHUNK
    output_final_state: bool = False
    use_qk_l2norm_in_kernel: bool = False
    state_v_first: bool = False
    disable_recompute: bool = True  # it adds results that only training reads

    def _rows(self) -> list[Tensor]:
        heads = (self.q, self.k, self.v)
        return [x[0].transpose(0, 1) if self.layout == "BNSD" else x[0] for x in heads]

    def check(self) -> None:
        modes = (self.output_final_state, self.state_v_first, self.chunk_size)
        require(modes == (True, True, _CHUNK), f"{modes}: not emulated")
        require(self.layout in ("BNSD", "BSND") and len(self.q) == 1, "it takes packed rows")
        require_contiguous(q=self.q, k=self.k, v=self.v, g=self.g, beta=self.beta)
        (q, k, v), starts = self._rows(), self.cu_seqlens
        require(q.dtype == k.dtype == v.dtype in HALF_TYPES, "the inputs must be of one half type")
        require(q.shape == k.shape and v.shape[1] % k.shape[1] == 0, "key heads must divide heads")
        require(self.g.shape == self.beta.shape == (1, *v.shape[:2]), "one gate a row and head")
        require(starts[0] == 0 and starts[-1] == len(v), "cu_seqlens must cover the rows")
        require(all(start < end for start, end in pairwise(starts)), "a request has no rows")
        chunks = sum(-((start - end) // _CHUNK) for start, end in pairwise(starts))
        require(len(self.chunk_indices) == 2 * chunks, "chunk_indices must list every chunk")
        state = (len(starts) - 1, *v.shape[1:], k.shape[2])
        require(self.initial_state.shape == state, f"initial_state must be {state}")

    def meta(self) -> tuple[Tensor, Tensor]:
        rows = self.v.new_empty(1, *self._rows()[2].shape)
        return rows, torch.empty_like(self.initial_state)

    def run(self) -> tuple[Tensor, Tensor]:
        (q, k, v), states = self._rows(), self.initial_state.to(torch.float32, copy=True)
        if self.use_qk_l2norm_in_kernel:
            q, k = unit_length(q), unit_length(k)
        rows = (q.float() * self.scale, k, v, self.g[0], self.beta[0])
        return over_prompts(states, self.cu_seqlens, *rows)[None], states


define_call(
    "fla_npu::chunk_gated_delta_rule_fwd(Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, *,"
    " Tensor initial_state, int[] cu_seqlens, int[] chunk_indices, float scale, str layout='BNSD',"
    " int chunk_size=64, bool output_final_state=False, bool use_qk_l2norm_in_kernel=False,"
    " bool state_v_first=False, bool disable_recompute=True, bool use_exp2=False,"
    " bool use_beta_sigmoid_in_kernel=False, bool allow_neg_eigval=False) -> (Tensor, Tensor)",
    _Call,
)
