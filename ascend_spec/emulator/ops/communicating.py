"""Ops that hold a collective: MC2's dispatch and combine, and a product with its reduce-scatter."""

import functools
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from ascend_spec.emulator import launcher
from ascend_spec.emulator.device import collectives
from ascend_spec.emulator.device.dispatch import run_op
from ascend_spec.emulator.device.exchange import Exchange
from ascend_spec.emulator.device.matmul import matmul
from ascend_spec.emulator.ops.integers import integer_matmul, quantise_rows
from ascend_spec.emulator.ops.registry import (
    HALF_TYPES,
    define_call,
    require,
    require_one_float_type,
    unwritten,
)

_MOST_TOKENS = {"A2": 256, "A3": 512}
_WIDEST = {"A2": 7168, "A3": 8192}  # an A3 also wants 1024 or more, which tiny models are spared
_A2_ALIGNMENT = 32
_MOST_EXPERTS, _MOST_EXPERTS_A_TOKEN = 1024, 16
_NOTES_A_ROW = 128
_BY_ROW = 2
_INNER_SIZES = range(256, 65535)

_launch = functools.partial(run_op, collective=True)


def _group(name: str, size: int) -> Exchange:
    require(name in collectives.named, f"no process group is named {name!r}")
    group = collectives.named[name]
    require(group.size == size > 1, f"the world size must be the group's, {group.size}, and over 1")
    return group


@dataclass(kw_only=True)
class _Options:
    """The optional arguments that dispatch and combine share."""

    x_active_mask: Tensor | None = None
    group_tp: str = ""
    tp_world_size: int = 0
    tp_rank_id: int = 0
    expert_shard_type: int = 0
    shared_expert_rank_num: int = 0
    global_bs: int = 0
    comm_alg: str = ""


class _Mc2(_Options):
    expert_ids: Tensor  # [tokens, k]
    group_ep: str
    ep_world_size: int
    ep_rank_id: int
    moe_expert_num: int

    @property
    def _local_experts(self) -> int:
        return self.moe_expert_num // self.ep_world_size

    @property
    def _capacity(self) -> int:
        """The most rows that this rank's experts can get."""
        tokens, k = self.expert_ids.shape
        return (self.global_bs or tokens * self.ep_world_size) * min(self._local_experts, k)

    def _check_shared(self, rows: Tensor) -> None:
        ids, mask, chip = self.expert_ids, self.x_active_mask, launcher.chip()
        group = _group(self.group_ep, self.ep_world_size)
        require(self.ep_rank_id == group.rank, f"ep_rank_id must be this rank's, {group.rank}")
        require_one_float_type(rows)
        require(rows.ndim == ids.ndim == 2, "the rows and expert_ids must have two dimensions")
        require(ids.dtype == torch.int32, "expert_ids must be int32")
        (tokens, k), width, experts = ids.shape, rows.shape[1], self.moe_expert_num
        require(
            0 < tokens <= _MOST_TOKENS[chip], f"an {chip} takes 1 to {_MOST_TOKENS[chip]} tokens"
        )
        require(width <= _WIDEST[chip], f"an {chip} takes a hidden size of {_WIDEST[chip]} at most")
        require(
            chip != "A2" or width % _A2_ALIGNMENT == 0,
            f"an A2 takes multiples of {_A2_ALIGNMENT} as hidden size",
        )
        require(
            0 < k <= min(_MOST_EXPERTS_A_TOKEN, experts),
            f"k must be from 1 to {_MOST_EXPERTS_A_TOKEN}",
        )
        require(
            experts <= _MOST_EXPERTS and experts % group.size == 0,
            f"the ranks must have equal shares of {_MOST_EXPERTS} experts at most",
        )
        require(
            not self.global_bs
            or (self.global_bs >= tokens * group.size and self.global_bs % group.size == 0),
            "global_bs must be 0, or the most tokens of any rank times the ranks",
        )
        require(
            mask is None or (mask.dtype, mask.shape) == (torch.bool, (tokens,)),
            "x_active_mask must have one bool a token",
        )
        require(self.tp_world_size in (0, 1) and self.tp_rank_id == 0, "there can be no TP group")
        require(
            not (self.expert_shard_type or self.shared_expert_rank_num or self.comm_alg),
            "ranks of shared experts, and comm_alg, are not emulated",
        )

    def _live_tokens(self) -> int:
        if self.x_active_mask is None:
            return len(self.expert_ids)
        live = int(self.x_active_mask.sum())
        require(self.x_active_mask[:live].all(), "x_active_mask must have its true values first")
        return live

    def _meet(self, name: str, rows: Tensor, notes: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        tokens, k = self.expert_ids.shape
        batch = f"global_bs {self.global_bs}" if self.global_bs else f"{tokens} tokens"
        routing = f"{k} of {self.moe_expert_num} experts"
        call = f"{name} of {batch}, {rows.shape[1]} x {rows.dtype}, {routing}"
        all_rows, all_notes = collectives.named[self.group_ep].meet(call, rows, notes)
        return all_rows, all_notes


@dataclass
class _Dispatch(_Mc2):
    x: Tensor
    expert_ids: Tensor
    group_ep: str
    ep_world_size: int
    ep_rank_id: int
    moe_expert_num: int
    _: KW_ONLY
    scales: Tensor | None = None
    expert_scales: Tensor | None = None  # only the hierarchical algorithm reads them
    quant_mode: int = 0
    expert_token_nums_type: int = 1

    def check(self) -> None:
        self._check_shared(self.x)
        require(len(self.x) == len(self.expert_ids), "each row of x needs a row of expert_ids")
        require(self.quant_mode in (0, _BY_ROW), "quant_mode must be 0 or 2")
        require(self.scales is None, "smoothing scales are not emulated")
        require(self.expert_token_nums_type in (0, 1), "expert_token_nums_type must be 0 or 1")

    def meta(self) -> tuple[Tensor, ...]:
        new, rows = self.x.new_empty, self._capacity
        return (
            new((rows, self.x.shape[1]), dtype=torch.int8 if self.quant_mode else self.x.dtype),
            new(rows, dtype=torch.float32),
            new(rows * _NOTES_A_ROW, dtype=torch.int32),
            new(self._local_experts, dtype=torch.int64),
            new(self.moe_expert_num, dtype=torch.int32),
            new(1, dtype=torch.int32),
            new(rows, dtype=torch.float32),
        )

    def _live_ids(self) -> Tensor:
        ids = self.expert_ids[: self._live_tokens()]
        require(((ids >= 0) & (ids < self.moe_expert_num)).all(), "an expert id is out of range")
        require(ids.sort().values.diff().all(), "a token names one expert twice")
        return ids

    def run(self) -> tuple[Tensor, ...]:
        """Rows arrive by expert, then by rank. A row's notes are its rank and its pair there."""
        own, ranks, local = self._live_ids(), self.ep_world_size, self._local_experts
        all_x, all_ids = self._meet(
            f"moe_dispatch(quant_mode {self.quant_mode})", self.x[: len(own)], own
        )
        origins = torch.tensor(
            [(rank, pair) for rank, ids in enumerate(all_ids) for pair in range(len(ids))],
            dtype=torch.int64,
        ).view(-1, 2)
        experts = torch.cat(all_ids) - self.ep_rank_id * local
        pairs = ((experts >= 0) & (experts < local)).nonzero()[:, 0]
        pairs = pairs[experts[pairs].argsort(stable=True)]
        arrived = torch.cat(all_x).view(-1, self.x.shape[1])[pairs // own.shape[1]]

        rows, scales, notes, _, _, *unused = (unwritten(x.shape, x.dtype) for x in self.meta())
        if self.quant_mode:
            arrived, scales[: len(pairs)] = quantise_rows(arrived)
        rows[: len(pairs)] = arrived
        notes.view(-1, _NOTES_A_ROW)[: len(pairs), :2] = origins[pairs]
        by_source = (experts[pairs] * ranks + origins[pairs, 0]).bincount(minlength=local * ranks)
        counts = by_source.view(local, ranks).sum(1)
        counts = counts if self.expert_token_nums_type else counts.cumsum(0)
        return rows, scales, notes, counts, by_source.cumsum(0), *unused


@dataclass
class _Combine(_Mc2):
    expand_x: Tensor
    expert_ids: Tensor
    assist_info_for_combine: Tensor
    ep_send_counts: Tensor
    expert_scales: Tensor
    group_ep: str
    ep_world_size: int
    ep_rank_id: int
    moe_expert_num: int
    _: KW_ONLY
    tp_send_counts: Tensor | None = None
    expand_scales: Tensor | None = None
    comm_quant_mode: int = 0

    def check(self) -> None:
        self._check_shared(self.expand_x)
        weights, rows = self.expert_scales, self._capacity
        require(
            (weights.dtype, weights.shape) == (torch.float32, self.expert_ids.shape),
            "expert_scales must be float32, and shaped like expert_ids",
        )
        require(
            len(self.expand_x) == rows
            and self.assist_info_for_combine.shape == (rows * _NOTES_A_ROW,)
            and self.ep_send_counts.shape == (self.moe_expert_num,),
            "the rows, notes and counts must be shaped as the dispatch gave them",
        )
        require(self.comm_quant_mode == 0, "comm_quant_mode is not emulated")

    def meta(self) -> Tensor:
        return self.expand_x.new_empty((self.expert_ids.shape[0], self.expand_x.shape[1]))

    def run(self) -> Tensor:
        held, live = int(self.ep_send_counts[-1]), self._live_tokens()
        notes = self.assist_info_for_combine.view(-1, _NOTES_A_ROW)[:held, :2]
        all_rows, all_notes = self._meet("moe_combine", self.expand_x[:held], notes)
        ranks, pairs = torch.cat(all_notes).view(-1, 2).unbind(1)
        ours, (tokens, k), width = (
            ranks == self.ep_rank_id,
            self.expert_ids.shape,
            self.expand_x.shape[1],
        )
        require(ours.sum() == live * k, "x_active_mask is not that of the dispatch")
        rows = torch.cat(all_rows).view(-1, width)[ours][pairs[ours].argsort()]
        out = unwritten((tokens, width), torch.float32)
        out[:live] = (rows.view(live, k, width) * self.expert_scales[:live, :, None]).sum(1)
        return out


@dataclass
class _MatmulReduceScatter:
    x: Tensor
    x2: Tensor
    hcom: str
    world_size: int
    reduce_op: str = "sum"
    bias: Tensor | None = None
    x1_scale: Tensor | None = None
    x2_scale: Tensor | None = None
    comm_turn: int = 0
    output_dtype: torch.dtype | None = None
    comm_mode: str | None = None

    @property
    def _dtype(self) -> torch.dtype:
        return (self.output_dtype or torch.bfloat16) if self.x.dtype == torch.int8 else self.x.dtype

    def check(self) -> None:
        x, weight, scale = self.x, self.x2, self.x2_scale
        _group(self.hcom, self.world_size)
        require(
            x.ndim == weight.ndim == 2 and x.shape[1] == len(weight),
            "the shapes must be [m, k] and [k, n]",
        )
        require(
            len(weight) in _INNER_SIZES, f"k must be from {_INNER_SIZES[0]} to {_INNER_SIZES[-1]}"
        )
        require(len(x) % self.world_size == 0, "world_size must divide the rows")
        require(
            self.reduce_op == "sum" and self.comm_turn == 0, "only a sum in turn 0 is supported"
        )
        require(self.bias is None and self.x1_scale is None, "bias and x1_scale are not emulated")
        if scale is None:
            require_one_float_type(x, weight)
        else:
            require(
                x.dtype == weight.dtype == torch.int8 and self.comm_mode == "aiv",
                "x2_scale needs int8 and comm_mode aiv",
            )
            require(
                (scale.dtype, scale.numel()) == (torch.float32, weight.shape[1]),
                "only one float32 scale a column is emulated",
            )
            require(self._dtype in HALF_TYPES, "output_dtype must be float16 or bfloat16")

    def meta(self) -> Tensor:
        shape = (self.x.shape[0] // self.world_size, self.x2.shape[1])
        return self.x.new_empty(shape, dtype=self._dtype)

    def run(self) -> Tensor:
        if self.x2_scale is None:
            product = matmul(self.x, self.x2, out=self.x.new_empty(len(self.x), self.x2.shape[1]))
        else:
            product = (integer_matmul(self.x, self.x2) * self.x2_scale).to(self._dtype)
        share = collectives.reduce_scatter(
            collectives.named[self.hcom], "mm_reduce_scatter", product
        )
        return share.view(-1, product.shape[1])


_GROUP = "str group_ep, int ep_world_size, int ep_rank_id, int moe_expert_num"
_OPTIONS = (
    'Tensor? x_active_mask=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0,'
    ' int expert_shard_type=0, int shared_expert_rank_num=0, int global_bs=0, str comm_alg=""'
)
define_call(
    f"npu::npu_moe_distribute_dispatch_v2(Tensor x, Tensor expert_ids, {_GROUP}, *, {_OPTIONS},"
    " Tensor? scales=None, Tensor? expert_scales=None, int quant_mode=0,"
    " int expert_token_nums_type=1) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    _Dispatch,
    _launch,
)
define_call(
    "npu::npu_moe_distribute_combine_v2(Tensor expand_x, Tensor expert_ids,"
    f" Tensor assist_info_for_combine, Tensor ep_send_counts, Tensor expert_scales, {_GROUP}, *,"
    f" {_OPTIONS}, Tensor? tp_send_counts=None, Tensor? expand_scales=None,"
    " int comm_quant_mode=0) -> Tensor",
    _Combine,
    _launch,
)
define_call(
    "npu::npu_mm_reduce_scatter_base(Tensor input, Tensor x2, str hcom, int world_size, *,"
    ' str reduce_op="sum", Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,'
    " int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> Tensor",
    _MatmulReduceScatter,
    _launch,
)
