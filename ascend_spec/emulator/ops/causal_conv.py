"""The short convolution of a recurrent layer.

It follows vllm-ascend 0.23's csrc/moe/causal_conv1d. That kernel has since moved to `fla_npu`.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import silu

from ascend_spec.emulator.ops.registry import (
    define_call,
    require,
    require_one_float_type,
    require_whole_blocks,
    unwritten,
)

_PREFILL, _DECODE = 0, 1
_PAD_SLOT = -1
_ACTIVATIONS = {None: 0, "silu": 1, "swish": 1}
_CHANNEL_MULTIPLE = 16
_WIDTH_THAT_ROLLS_BACK = 4


@dataclass
class _Call:
    output: Tensor
    x: Tensor  # [rows, channels]
    weight: Tensor  # [width, channels]
    states: Tensor  # [slots, width - 1 + K, channels]: each request's last inputs
    bias: Tensor | None
    starts: Tensor
    slots: Tensor  # [requests], or [requests, n] of which the first column counts
    has_state: Tensor | None
    accepted: Tensor | None
    activation: int
    pad_slot: int
    mode: int
    null_slot: int | None = None

    def check(self) -> None:
        x, weight, states = self.x, self.weight, self.states
        if x.ndim != 2 or self.starts is None or self.slots is None:
            raise NotImplementedError("the emulated convolution takes only packed, indexed rows")
        require_one_float_type(
            x, weight, states, self.output, x if self.bias is None else self.bias
        )
        require_whole_blocks(conv_state=states)  # or the op would update a copy
        require({self.activation, self.mode} <= {0, 1}, "activation_mode and run_mode are 0 or 1")
        require(x.shape[1] % _CHANNEL_MULTIPLE == 0, "channels must be a multiple of 16")
        require(weight.ndim == 2 and 2 <= len(weight) <= 4, "the width must be 2 to 4")
        require(states.ndim == 3 and states.shape[1] >= len(weight) - 1, "the states are too short")
        require(x.shape[1] == weight.shape[1] == states.shape[2], "the channels differ")
        for each in (self.slots, self.has_state, self.accepted):
            require(each is None or len(each) == len(self.starts) - 1, "one value a request")
        require(self.has_state is None or self.mode == _PREFILL, "initial states need run_mode 0")
        if self.accepted is not None:
            require(self.mode == _DECODE, "accepted counts need run_mode 1")
            require(len(weight) == _WIDTH_THAT_ROLLS_BACK, "accepted counts need a width of 4")

    def meta(self) -> Tensor:
        return self.output.new_empty(self.output.shape)

    def run(self) -> Tensor:
        """Rows of no request are left as they were."""
        starts, slots = self.starts.tolist(), self.slots.reshape(len(self.slots), -1)[:, 0].tolist()
        if self.mode == _DECODE and len(slots) == len(self.x):  # the op then reads no starts
            starts = list(range(len(slots) + 1))
        for request, (start, end) in enumerate(pairwise(starts)):
            if start == end or slots[request] in (self.pad_slot, self.null_slot):
                continue
            # The NPU skips such a request without a word.
            require(0 <= start < end <= len(self.x), f"request {request} lies outside the rows")
            require(0 <= slots[request] < len(self.states), f"there is no slot {slots[request]}")
            self._convolve(request, slice(start, end), self.states[slots[request]])
        return self.output

    def _convolve(self, request: int, rows: slice, state: Tensor) -> None:
        inputs = torch.cat([self._history(request, state), self.x[rows]])
        total = (inputs.float().unfold(0, len(self.weight), 1) * self.weight.float().T).sum(-1)
        if self.bias is not None:
            total += self.bias
        self.output[rows] = silu(total) if self.activation else total
        # With accepted counts, it keeps every input from which the next step may have to start.
        keeps_all = self.accepted is not None and len(inputs) - 1 <= len(state)
        kept = inputs[1:] if keeps_all else inputs[1 - len(self.weight) :]
        state[: len(kept)] = kept

    def _history(self, request: int, state: Tensor) -> Tensor:
        length = len(self.weight) - 1
        if self.mode == _PREFILL and (self.has_state is None or not self.has_state[request]):
            return torch.zeros_like(state[:length])
        offset = 0 if self.accepted is None else int(self.accepted[request]) - 1
        return state.narrow(0, min(max(offset, 0), len(state) - length), length)


@dataclass
class _Prompts:
    x: Tensor
    weight: Tensor
    bias: Tensor | None
    conv_states: Tensor
    query_start_loc: Tensor
    cache_indices: Tensor
    has_initial_state: Tensor | None = None
    activation: str | None = "silu"
    pad_slot_id: int = _PAD_SLOT
    null_block_id: int = 0
    head_num: int = 0  # if given, the result is [heads, rows, size]

    def _call(self, output: Tensor) -> _Call:
        inputs = (self.x, self.weight, self.conv_states, self.bias, self.query_start_loc)
        requests = (self.cache_indices, self.has_initial_state, None)
        how = (_ACTIVATIONS.get(self.activation, -1), self.pad_slot_id, _PREFILL)
        return _Call(output, *inputs, *requests, *how, self.null_block_id)

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (self.head_num, -1)).transpose(0, 1) if self.head_num else rows

    def check(self) -> None:
        self._call(self.x).check()
        require(self.cache_indices.ndim == 1, "cache_indices must have one slot a request")
        size = _CHANNEL_MULTIPLE * (self.head_num or 1)
        require(self.x.shape[1] % size == 0, "each head must have a multiple of 16 channels")

    def meta(self) -> Tensor:
        return self.x.new_empty(self._by_head(self.x).shape)

    def run(self) -> Tensor:
        return self._by_head(self._call(unwritten(self.x.shape, self.x.dtype)).run())


@dataclass
class _Decodes:
    x: Tensor
    conv_state: Tensor
    weight: Tensor
    conv_state_indices: Tensor
    query_start_loc: Tensor
    out: Tensor
    bias: Tensor | None = None
    activation: str | None = None
    num_accepted_tokens: Tensor | None = None
    max_query_len: int = -1
    null_block_id: int = 0

    def _call(self) -> _Call:
        inputs = (self.x, self.weight, self.conv_state, self.bias, self.query_start_loc)
        requests = (self.conv_state_indices, None, self.num_accepted_tokens)
        how = (_ACTIVATIONS.get(self.activation, -1), _PAD_SLOT, _DECODE)
        return _Call(self.out, *inputs, *requests, *how, self.null_block_id)

    def check(self) -> None:
        self._call().check()
        require(self.conv_state_indices.ndim == 1, "conv_state_indices has one slot a request")

    def meta(self) -> Tensor:
        return self.out

    def run(self) -> Tensor:
        rows = self.query_start_loc.diff()[self.conv_state_indices != self.null_block_id]
        require((rows <= self.max_query_len).all(), "a request has more rows than max_query_len")
        return self._call().run()


define_call(
    "fla_npu::causal_conv1d_fn(Tensor x, Tensor weight, Tensor? bias, *, Tensor(a!) conv_states,"
    " Tensor query_start_loc, Tensor cache_indices, Tensor? has_initial_state=None,"
    " str? activation='silu', int pad_slot_id=-1, int null_block_id=0, int head_num=0) -> Tensor",
    _Prompts,
)
define_call(
    "fla_npu::causal_conv1d_update(Tensor x, Tensor conv_state, Tensor weight, *,"
    " Tensor conv_state_indices, Tensor query_start_loc, Tensor? bias=None, str? activation=None,"
    " Tensor? num_accepted_tokens=None, int max_query_len=-1, int null_block_id=0,"
    " Tensor(a!) out) -> Tensor(a!)",
    _Decodes,
)
define_call(
    "_C_ascend::npu_causal_conv1d_custom(Tensor output, Tensor x, Tensor weight, Tensor conv_state,"
    " Tensor? bias_opt, Tensor? query_start_loc_opt, Tensor? cache_indices_opt,"
    " Tensor? initial_state_mode_opt, Tensor? num_accepted_tokens_opt, int activation_mode,"
    " int pad_slot_id, int run_mode) -> (Tensor output)",
    _Call,
)
