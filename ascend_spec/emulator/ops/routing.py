"""Mixture of experts: choosing a token's experts, sorting rows by expert, and summing them back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ascend_spec.emulator.ops.integers import quantise_rows
from ascend_spec.emulator.ops.registry import (
    FLOAT_TYPES,
    define_call,
    require,
    require_one_float_type,
    unwritten,
)

_MOST_GATED_EXPERTS = 2048
_GROUP_ALIGNMENT = 32
_MOST_ROUTED_EXPERTS = 10240
_MOST_EXPERTS_A_TOKEN = 512
_SIGMOID = 1
_BEST_TWO = 1
_NO_QUANTISATION, _BY_ROW = -1, 1
_INDEX_TYPES = (torch.int32, torch.int64)


def _best(scores: Tensor, count: int) -> Tensor:
    """Of equal scores, the first wins."""
    return scores.argsort(dim=-1, descending=True, stable=True)[:, :count]


@dataclass
class _Gating:
    x: Tensor  # [tokens, experts]
    k: int
    k_group: int
    group_count: int
    group_select_mode: int
    renorm: int
    norm_type: int
    out_flag: bool
    routed_scaling_factor: float
    eps: float
    bias_opt: Tensor | None = None

    def check(self) -> None:
        x, bias, groups = self.x, self.bias_opt, self.group_count
        require_one_float_type(x, x if bias is None else bias)
        require(x.ndim == 2, "x must have two dimensions")
        require(bias is None or bias.shape == x.shape[1:], "there must be one bias an expert")
        require(1 <= self.k_group <= groups, "k_group must be from 1 to group_count")
        size, rest = divmod(x.shape[1], groups)
        require(size > 2 and not rest, "the groups must be equal, and of more than two experts")
        require(
            groups * (size + -size % _GROUP_ALIGNMENT) <= _MOST_GATED_EXPERTS,
            f"there may be {_MOST_GATED_EXPERTS} experts, with groups padded to {_GROUP_ALIGNMENT}",
        )
        require(1 <= self.k <= self.k_group * size, "the chosen groups must hold k experts")
        require(
            {self.group_select_mode, self.renorm, self.norm_type} <= {0, 1},
            "group_select_mode, renorm and norm_type must be 0 or 1",
        )

    def meta(self) -> tuple[Tensor, ...]:
        x, chosen = self.x, (self.x.shape[0], self.k)
        scores = x.new_empty(x.shape, dtype=torch.float32)
        return x.new_empty(chosen), x.new_empty(chosen, dtype=torch.int32), scores

    def run(self) -> tuple[Tensor, ...]:
        logits, sigmoid = self.x.float(), self.norm_type == _SIGMOID
        scores = logits.sigmoid() if sigmoid else logits.softmax(-1)
        biased = scores if self.bias_opt is None else scores + self.bias_opt
        ids = _best(self._in_best_groups(biased), self.k)
        weights = scores.gather(1, ids)
        if sigmoid or self.renorm:
            weights /= weights.sum(-1, keepdim=True) + self.eps
        weights *= self.routed_scaling_factor
        return weights, ids, scores if self.out_flag else unwritten((), torch.float32)

    def _in_best_groups(self, scores: Tensor) -> Tensor:
        if self.k_group == self.group_count:
            return scores
        groups = scores.unflatten(1, (self.group_count, -1))
        merit = groups.topk(2 if self.group_select_mode == _BEST_TWO else 1).values.sum(-1)
        penalty = torch.full_like(merit, -torch.inf).scatter_(1, _best(merit, self.k_group), 0)
        return (groups + penalty[..., None]).flatten(1)


def _gating_of_torch_npu(
    x: Tensor,
    k: int,
    bias: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> _Gating:
    groups = (k_group, group_count, group_select_mode)
    return _Gating(x, k, *groups, renorm, norm_type, out_flag, routed_scaling_factor, eps, bias)


@dataclass
class _InitRouting:
    x: Tensor  # [tokens, hidden]
    expert_idx: Tensor  # [tokens, k]
    scale: Tensor | None = None
    offset: Tensor | None = None
    active_num: int = -1
    expert_capacity: int = -1
    expert_num: int = -1
    drop_pad_mode: int = 0
    expert_tokens_num_type: int = 0
    expert_tokens_num_flag: bool = False
    quant_mode: int = 0
    active_expert_range: Sequence[int] = ()
    row_idx_type: int = 0

    @property
    def _local(self) -> Sequence[int]:
        return self.active_expert_range or (0, self.expert_num)

    @property
    def _dtype(self) -> torch.dtype:
        return torch.int8 if self.quant_mode == _BY_ROW else self.x.dtype

    def check(self) -> None:
        x, ids, scale, (first, end) = self.x, self.expert_idx, self.scale, self._local
        require(x.ndim == ids.ndim == 2 and len(x) == len(ids), "each row of x needs a row of ids")
        require(ids.dtype == torch.int32, "expert_idx must be int32")
        require(
            0 <= first < end <= self.expert_num <= _MOST_ROUTED_EXPERTS,
            f"active_expert_range must lie within expert_num, at most {_MOST_ROUTED_EXPERTS}",
        )
        require(
            self.drop_pad_mode == self.row_idx_type == 0
            and self.expert_tokens_num_flag
            and self.expert_tokens_num_type in (0, 1)
            and (self.active_num in (-1, 0) or self.active_num >= ids.numel()),
            "only routing that drops no row, and gives gather indices and counts, is emulated",
        )
        require(self.offset is None, "offset belongs to static quantisation")
        if self.quant_mode == _BY_ROW:
            require_one_float_type(x)
            require(scale is None, "smoothing scales are not emulated")
        else:
            require(self.quant_mode == _NO_QUANTISATION, "only quant_mode -1 and 1 are emulated")
            require(x.dtype in (*FLOAT_TYPES, torch.int8), f"unsupported dtype {x.dtype}")
            require(
                scale is None or (scale.dtype, scale.shape) == (torch.float32, x.shape[:1]),
                "there must be one float32 scale a row",
            )

    def meta(self) -> tuple[Tensor, ...]:
        x, pairs, (first, end) = self.x, self.expert_idx.numel(), self._local
        return (
            x.new_empty((pairs, x.shape[1]), dtype=self._dtype),
            x.new_empty(pairs, dtype=torch.int32),
            x.new_empty(end - first, dtype=torch.int64),
            x.new_empty(pairs, dtype=torch.float32),
        )

    def run(self) -> tuple[Tensor, ...]:
        ids, (first, end) = self.expert_idx.flatten(), self._local
        counts = ids.bincount(minlength=self.expert_num)
        require(len(counts) == self.expert_num, f"an id is not below expert_num, {self.expert_num}")
        sizes = counts.tolist()
        start, live = sum(sizes[:first]), sum(sizes[first:end])
        pairs = ids.argsort(stable=True)[start : start + live]
        tokens = pairs // self.expert_idx.shape[1]

        x, scale = quantise_rows(self.x) if self.quant_mode == _BY_ROW else (self.x, self.scale)
        rows = unwritten((len(ids), x.shape[1]), x.dtype)
        torch.index_select(x, 0, tokens, out=rows[:live])
        scales = unwritten(ids.shape, torch.float32)
        if scale is not None:
            scales[:live] = scale[tokens]
        row_of_pair = torch.full(ids.shape, -1).scatter_(0, pairs, torch.arange(live))
        counts = counts[first:end]
        return (
            rows,
            row_of_pair,
            counts if self.expert_tokens_num_type else counts.cumsum(0),
            scales,
        )


@dataclass
class _Permute:
    tokens: Tensor
    indices: Tensor  # [tokens, k] or [tokens]
    num_out_tokens: int | None = None
    padded_mode: bool = False

    @property
    def _k(self) -> int:
        return self.indices.shape[1:].numel()

    def check(self) -> None:
        tokens, indices = self.tokens, self.indices
        require(tokens.dtype in (*FLOAT_TYPES, torch.int8), f"unsupported dtype {tokens.dtype}")
        require(indices.dtype in _INDEX_TYPES, "indices must be int32 or int64")
        require(tokens.ndim == 2 and indices.ndim in (1, 2), "tokens must have two dimensions")
        require(len(tokens) == len(indices), "each token needs a row of indices")
        require(self._k <= _MOST_EXPERTS_A_TOKEN, f"k may be {_MOST_EXPERTS_A_TOKEN} at most")
        require(not self.padded_mode, "padded_mode must be false")
        require(self.num_out_tokens in (None, 0, indices.numel()), "dropping is not emulated")

    def meta(self) -> tuple[Tensor, ...]:
        pairs = self.indices.numel()
        rows = self.tokens.new_empty((pairs, self.tokens.shape[1]))
        return rows, rows.new_empty(pairs, dtype=torch.int32)

    def run(self) -> tuple[Tensor, ...]:
        require((self.indices >= 0).all(), "an index is negative")
        pairs = self.indices.flatten().argsort(stable=True)
        return self.tokens.index_select(0, pairs // self._k), pairs.argsort()


@dataclass
class _Unpermute:
    permuted_tokens: Tensor
    sorted_indices: Tensor  # [tokens * k]
    probs: Tensor | None = None  # [tokens, k]
    padded_mode: bool = False
    restore_shape: Sequence[int] | None = None  # counts only with padded_mode

    def check(self) -> None:
        rows, indices, probs = self.permuted_tokens, self.sorted_indices, self.probs
        require_one_float_type(rows)
        require(indices.dtype in _INDEX_TYPES, "sorted_indices must be int32 or int64")
        require(rows.ndim == 2 and indices.shape == rows.shape[:1], "there must be one index a row")
        require(not self.padded_mode, "padded_mode must be false")
        if probs is not None:
            require_one_float_type(probs)
            require(probs.ndim == 2 and probs.numel() == len(rows), "probs must be [tokens, k]")

    def meta(self) -> Tensor:
        tokens = (self.sorted_indices if self.probs is None else self.probs).shape[0]
        return self.permuted_tokens.new_empty((tokens, self.permuted_tokens.shape[1]))

    def run(self) -> Tensor:
        rows = self.permuted_tokens.index_select(0, self.sorted_indices)
        if self.probs is None:
            return rows
        # A row of weight 0 is not read. The host points other ranks' experts at an unwritten one.
        weights = self.probs[..., None]
        weighted = rows.unflatten(0, self.probs.shape).float().mul_(weights)
        return weighted.masked_fill_(weights == 0, 0).sum(1)


define_call(
    "_C_ascend::moe_gating_top_k(Tensor x, int k, int k_group, int group_count,"
    " int group_select_mode, int renorm, int norm_type, bool out_flag,"
    " float routed_scaling_factor, float eps, Tensor? bias_opt=None)"
    " -> (Tensor y, Tensor expert_idx, Tensor out)",
    _Gating,
)
define_call(
    "_C_ascend::npu_moe_init_routing_custom(Tensor x, Tensor expert_idx, *, Tensor? scale=None,"
    " Tensor? offset=None, int active_num=-1, int expert_capacity=-1, int expert_num=-1,"
    " int drop_pad_mode=0, int expert_tokens_num_type=0, bool expert_tokens_num_flag=False,"
    " int quant_mode=0, int[2] active_expert_range=[], int row_idx_type=0)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _InitRouting,
)
# vllm-ascend 0.35 calls torch_npu's own versions of those two.
define_call(
    "npu::npu_moe_gating_top_k(Tensor x, int k, *, Tensor? bias=None, Tensor? input_ids=None,"
    " Tensor? tid2eid=None, int k_group=1, int group_count=1, int group_select_mode=0,"
    " int renorm=0, int norm_type=0, bool out_flag=False, float routed_scaling_factor=1.0,"
    " float eps=1e-20) -> (Tensor, Tensor, Tensor)",
    _gating_of_torch_npu,
)
define_call(
    "npu::npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None,"
    " Tensor? offset=None, int active_num=-1, int expert_capacity=-1, int expert_num=-1,"
    " int drop_pad_mode=0, int expert_tokens_num_type=0, bool expert_tokens_num_flag=False,"
    " int quant_mode=-1, int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    partial(_InitRouting, quant_mode=_NO_QUANTISATION),
)
define_call(
    "npu::npu_moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None,"
    " bool padded_mode=False) -> (Tensor, Tensor)",
    _Permute,
)
define_call(
    "npu::npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices,"
    " Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None) -> Tensor",
    _Unpermute,
)
