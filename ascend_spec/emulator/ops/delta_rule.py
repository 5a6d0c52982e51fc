"""The gated delta rule, a row at a time, and its gates.

They follow vllm-ascend 0.23's csrc/attention, and `fla_npu`, to which they have since moved.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ascend_spec.emulator.ops.registry import (
    define,
    define_call,
    require,
    require_one_float_type,
    require_whole_blocks,
    unwritten,
)

_MOST_ROWS = 16  # of one request
_MOST_HEADS, _LARGEST_HEAD = 256, 512


def recur(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor
) -> Iterator[Tensor]:
    """Advances a float32 `state` [heads, v, k] in place, and yields each row's output."""
    group = value.shape[1] // key.shape[1]
    query, key = (x.float().repeat_interleave(group, 1)[..., None] for x in (query, key))
    decay, rate = g.exp()[..., None, None], beta.float()[..., None, None]
    for q, k, v, keep, step in zip(query, key, value.float()[..., None], decay, rate, strict=True):
        state.mul_(keep)
        state.addcmul_((v - state @ k) * step, k.mT)
        yield (state @ q)[..., 0]


def unit_length(x: Tensor) -> Tensor:
    wide = x.float()
    return wide * (wide * wide).sum(-1, keepdim=True).add_(1e-6).rsqrt_()


@dataclass
class _Call:
    query: Tensor  # [rows, key heads, k]
    key: Tensor
    value: Tensor  # [rows, heads, v]
    state: Tensor  # [slots, heads, v, k]
    beta: Tensor  # [rows, heads]
    scale: float
    actual_seq_lengths: Tensor  # the first row, and then each request's number of rows
    ssm_state_indices: Tensor  # one slot for each ROW
    num_accepted_tokens: Tensor | None = None
    g: Tensor | None = None
    gk: Tensor | None = None

    def check(self) -> None:
        if self.gk is not None:
            raise NotImplementedError("the emulated delta rule has no gate for each channel")
        query, value, state = self.query, self.value, self.state
        require_one_float_type(query, self.key, value, self.beta)
        require(query.dtype != torch.float16, "query, key, value and beta must be bfloat16")
        require(state.dtype in (torch.bfloat16, torch.float32), "a state is bfloat16 or float32")
        self._check_gates()
        require_whole_blocks(state=state)
        for each in (self.actual_seq_lengths, self._listed_slots(), self.num_accepted_tokens):
            require(each is None or (each.dtype, each.ndim) == (torch.int32, 1), "lists are int32")
        require(query.ndim == value.ndim == 3 and query.shape == self.key.shape, "wrong shapes")
        require(len(query) == len(value) and self.beta.shape == value.shape[:2], "the rows differ")
        require(state.shape[1:] == (*value.shape[1:], query.shape[2]), "the state does not fit")
        require(value.shape[1] % query.shape[1] == 0, "key heads must divide value heads")
        require(
            state.shape[1] <= _MOST_HEADS and max(state.shape[2:]) <= _LARGEST_HEAD,
            f"there can be {_MOST_HEADS} heads of {_LARGEST_HEAD} at most",
        )

    def _check_gates(self) -> None:
        require(self.g is None or self.g.dtype == torch.float32, "g must be float32")

    def _listed_slots(self) -> Tensor:
        return self.ssm_state_indices

    def _slots(self, request: int, rows: slice) -> list[int]:
        return self.ssm_state_indices[rows].tolist()

    def _inputs(self, rows: slice) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        g = torch.zeros(self.beta[rows].shape) if self.g is None else self.g[rows]
        return self.query[rows].float(), self.key[rows], self.value[rows], g, self.beta[rows]

    def meta(self) -> Tensor:
        return self.value.new_empty(self.value.shape)

    def run(self) -> Tensor:
        output = unwritten(self.value.shape, self.value.dtype)
        start, *counts = self.actual_seq_lengths.tolist()
        for request, count in enumerate(counts):
            if count > 0:
                self._advance(request, slice(start, start + count), output)
                start += count
        return output

    def _advance(self, request: int, rows: slice, output: Tensor) -> None:
        """Where this raises, the NPU's kernel returns without a word, or leaves its tensors."""
        count, slots = rows.stop - rows.start, self._slots(request, rows)
        accepted = 1 if self.num_accepted_tokens is None else int(self.num_accepted_tokens[request])
        require(count <= _MOST_ROWS, f"a request has {count} rows, and {_MOST_ROWS} is the limit")
        require(rows.start >= 0 and rows.stop <= len(output), "a request lies outside the rows")
        require(len(slots) >= count, "there must be one state slot a row")
        have = len(slots)
        require(1 <= accepted <= have, f"{accepted} tokens were accepted, but {have} rows follow")
        used = [*slots[:count], slots[accepted - 1]]
        require(min(used) >= 0 and max(used) < len(self.state), f"no such slots: {used}")
        state = self.state[used[-1]].to(torch.float32, copy=True)
        query, *others = self._inputs(rows)
        for offset, row in enumerate(recur(state, query * self.scale, *others)):
            output[rows.start + offset], self.state[slots[offset]] = row, state


@dataclass
class _FusedCall(_Call):
    """`fla_npu`'s. Its slots may be [requests, K + 1], and it can make its own gates."""

    use_qk_l2norm_in_kernel: bool = False
    use_gate_in_kernel: bool = False
    use_beta_sigmoid_in_kernel: bool = False
    A_log: Tensor | None = None
    dt_bias: Tensor | None = None

    def _check_gates(self) -> None:
        if not self.use_gate_in_kernel:
            return super()._check_gates()
        for own in (self.A_log, self.dt_bias):
            fits = own is not None and own.shape == self.beta.shape[1:]
            require(fits and own is not None and own.dtype == torch.float32, "one float32 a head")
        require(self.query.shape[2] == self.value.shape[2] == 128, "only heads of 128 are fused")

    def _listed_slots(self) -> Tensor:
        slots = self.ssm_state_indices
        return slots[:, 0] if slots.ndim == 2 else slots

    def _slots(self, request: int, rows: slice) -> list[int]:
        slots = self.ssm_state_indices
        return slots[request if slots.ndim == 2 else rows].tolist()

    def _inputs(self, rows: slice) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        query, key, value, g, beta = super()._inputs(rows)
        if self.use_qk_l2norm_in_kernel:
            query, key = unit_length(query), unit_length(key)
        if self.use_gate_in_kernel and self.A_log is not None and self.dt_bias is not None:
            g = _gates(self.A_log, g, beta, self.dt_bias)[0][0]
        beta = beta.float().sigmoid() if self.use_beta_sigmoid_in_kernel else beta
        return query, key, value, g, beta


def _gates(
    a_log: Tensor, a: Tensor, b: Tensor, bias: Tensor, beta: float = 1.0, threshold: float = 20.0
) -> tuple[Tensor, Tensor]:
    g = -a_log.float().exp() * softplus(a.float() + bias.float(), beta, threshold)
    return g[None], b.float().sigmoid()[None]


def _gates_meta(a_log: Tensor, a: Tensor, b: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    return a.new_empty((1, *a.shape), dtype=torch.float32), b.new_empty((1, *b.shape))


def _check_gates(a_log: Tensor, a: Tensor, b: Tensor, bias: Tensor, *scalars: float) -> None:
    require_one_float_type(a, b)
    require_one_float_type(a_log, bias)
    require(a.ndim == 2 and a.shape == b.shape, "a and b must both be [rows, heads]")
    require(a_log.shape == bias.shape == a.shape[1:], "A_log and dt_bias have one value a head")


define_call(
    "_C_ascend::npu_recurrent_gated_delta_rule(Tensor query, Tensor key, Tensor value,"
    " Tensor(a!) state, *, Tensor? beta=None, float? scale=None, Tensor? actual_seq_lengths=None,"
    " Tensor? ssm_state_indices=None, Tensor? num_accepted_tokens=None, Tensor? g=None,"
    " Tensor? gk=None) -> Tensor",
    _Call,
)
define(
    "_C_ascend::npu_fused_gdn_gating(Tensor A_log, Tensor a, Tensor b, Tensor dt_bias,"
    " float beta=1.0, float threshold=20.0) -> (Tensor g, Tensor beta_output)",
    _gates,
    _gates_meta,
    _check_gates,
)
define_call(
    "fla_npu::recurrent_gated_delta_rule(Tensor query, Tensor key, Tensor value, Tensor(a!) state,"
    " *, Tensor beta, float scale, Tensor actual_seq_lengths, Tensor ssm_state_indices,"
    " Tensor? num_accepted_tokens=None, Tensor? g=None, bool use_qk_l2norm_in_kernel=False,"
    " bool use_gate_in_kernel=False, bool use_beta_sigmoid_in_kernel=False, Tensor? A_log=None,"
    " Tensor? dt_bias=None) -> Tensor",
    _FusedCall,
)
