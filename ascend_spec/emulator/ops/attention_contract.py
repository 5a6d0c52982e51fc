"""The arguments of npu_fused_infer_attention_score, and the rules that they must keep."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ascend_spec.emulator.ops.registry import (
    require,
    require_contiguous,
    require_one_float_type,
)

UNLIMITED = 2147483647
CAUSAL_MASK_SHAPE = (2048, 2048)

SCHEMA_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, *, Tensor? atten_mask=None,"
    " SymInt[]? actual_seq_lengths=None, SymInt[]? actual_seq_lengths_kv=None,"
    " Tensor? antiquant_scale=None, Tensor? block_table=None, int num_heads=1, float scale=1.0,"
    f' int pre_tokens={UNLIMITED}, int next_tokens={UNLIMITED}, str input_layout="BSH",'
    " int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0,"
    " int antiquant_mode=0, bool softmax_lse_flag=False"
)


def _differences(cumulative: list[int]) -> list[int]:
    return [end - start for start, end in itertools.pairwise([0, *cumulative])]


@dataclass
class AttentionCall:
    query: Tensor
    key: Tensor
    value: Tensor
    atten_mask: Tensor | None = None
    actual_seq_lengths: list[int] | None = None
    actual_seq_lengths_kv: list[int] | None = None
    antiquant_scale: Tensor | None = None
    block_table: Tensor | None = None
    num_heads: int = 1
    scale: float = 1.0
    pre_tokens: int = UNLIMITED
    next_tokens: int = UNLIMITED
    input_layout: str = "BSH"
    num_key_value_heads: int = 0
    sparse_mode: int = 0
    inner_precise: int = 0
    block_size: int = 0
    antiquant_mode: int = 0
    softmax_lse_flag: bool = False
    workspace: Tensor | None = None
    out: list[Tensor] | None = None

    @property
    def packed(self) -> bool:
        return self.input_layout == "TND"

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_heads

    @property
    def lse_shape(self) -> tuple[int, ...]:
        if not self.softmax_lse_flag:
            return (1,)
        rows = self.query.shape[0]
        return (rows, self.num_heads, *(() if self.packed else self.query.shape[1:2]), 1)

    @property
    def workspace_bytes(self) -> int:
        """The vendor's formula is not public. This one grows with the query, as that does."""
        return 4 * self.query.numel()

    @cached_property
    def query_lens(self) -> list[int]:
        if self.packed:
            return _differences(self.actual_seq_lengths or [])
        rows = self.query.shape[1]
        return self._per_request("query", self.actual_seq_lengths if rows > 1 else None, rows)

    @cached_property
    def kv_lens(self) -> list[int]:
        lengths = self.actual_seq_lengths_kv
        if not self.packed:
            return self._per_request("KV", lengths, self.key.shape[1])
        require(len(lengths or []) >= len(self.query_lens), "too few KV lengths (error 561002)")
        lengths = (lengths or [])[: len(self.query_lens)]
        return _differences(lengths) if self.block_table is None else lengths

    def _per_request(self, kind: str, lengths: list[int] | None, default: int) -> list[int]:
        batch, lengths = len(self.query), lengths or [default]
        require(
            len(lengths) == 1 or len(lengths) >= batch, f"too few {kind} lengths (error 561002)"
        )
        return lengths * batch if len(lengths) == 1 else lengths[:batch]

    def check(self) -> None:
        require(self.input_layout in ("TND", "BSND"), f"layout {self.input_layout} is not emulated")
        require(self.antiquant_scale is None, "a quantised KV cache is not emulated")
        require_one_float_type(self.query, self.key, self.value)
        require_contiguous(key=self.key, value=self.value, block_table=self.block_table)
        self._check_heads()
        self._check_lengths()
        self._check_dense_kv() if self.block_table is None else self._check_paging(self.block_table)
        self._check_mask()
        if self.out is not None:
            self._check_outputs(*self.out)

    def _check_heads(self) -> None:
        require(self.query.ndim == len(self.input_layout), f"the query is not {self.input_layout}")
        heads, size = self.query.shape[-2:]
        require(heads == self.num_heads <= 256, "num_heads must match the query, up to 256")
        ratio, rest = divmod(heads, self.kv_heads)
        require(rest == 0 and ratio <= 64, "each KV head must serve equally many heads, up to 64")
        require(size <= 512 and size % 16 == 0, "the head size must be a multiple of 16, up to 512")

    def _check_lengths(self) -> None:
        if self.packed:
            require(0 < len(self.query_lens) <= 4096, "TND needs 1 to 4096 query lengths")
            require(min(self.query_lens) >= 0, "TND query lengths must be cumulative")
            require(sum(self.query_lens) == len(self.query), "the last query length must equal T")
        else:
            require(max(self.query_lens) <= self.query.shape[1], "a query length exceeds S")
        require(min(self.kv_lens) >= 0, "a KV length is negative")

    def _check_dense_kv(self) -> None:
        heads = (self.kv_heads, self.query.shape[-1])
        require(self.key.shape[-2:] == self.value.shape[-2:] == heads, f"KV heads must be {heads}")
        if self.packed:
            require(sum(self.kv_lens) == len(self.key), "the last KV length must equal the key's T")
        else:
            require(max(self.kv_lens) <= self.key.shape[1], "a KV length exceeds the key's S")

    def _check_paging(self, table: Tensor) -> None:
        size = self.block_size
        require(self.actual_seq_lengths_kv, "paging needs KV lengths")
        require(table.dtype == torch.int32 and table.ndim == 2, "block_table must be 2-D int32")
        require(len(table) >= len(self.query_lens), "too few block-table rows (error 561002)")
        block = (size, self.kv_heads * self.query.shape[-1])
        require(self.key.shape[1:] == self.value.shape[1:] == block, f"blocks must be {block}")
        require(block[1] <= 65535, "KV heads times head size exceeds 65535")
        step, most = (16, 1024) if self.packed else (128 if self.query.shape[1] > 1 else 16, 512)
        require(size % step == 0 and size <= most, f"block_size must be n * {step}, up to {most}")
        require(max(self.kv_lens) <= table.shape[1] * size, "a KV length exceeds the block table")

    def _check_mask(self) -> None:
        mask, mode = self.atten_mask, self.sparse_mode
        require(mode in (0, 3, 4), f"sparse_mode {mode} is not emulated")
        if mask is None:
            require(mode == 0, f"sparse_mode {mode} needs a mask")
            return
        require(mask.dtype in (torch.bool, torch.int8, torch.uint8), "the mask must be 8-bit")
        require_contiguous(atten_mask=mask)
        if mode:
            require(mask.shape == CAUSAL_MASK_SHAPE, f"sparse_mode {mode} needs a 2048 x 2048 mask")
            return
        require(not self.packed, "TND takes no custom mask")
        batch, rows = self.query.shape[:2]
        require(mask.ndim in (3, 4), "a custom mask is (B, Sq, Skv) or (B, 1, Sq, Skv)")
        require(len(mask) in (1, batch), f"the mask has {len(mask)} requests, the query {batch}")
        require(mask.shape[-2] >= rows, "the mask has fewer rows than the query")
        needed = max(self.kv_lens)
        if self.block_table is not None:
            blocks = self.block_table.shape[1] if rows == 1 else -(-needed // self.block_size)
            needed = blocks * self.block_size
        require(mask.shape[-1] >= needed, f"the mask must cover {needed} keys")

    def _check_outputs(self, output: Tensor, lse: Tensor) -> None:
        require(output.shape == self.query.shape, "the output must be shaped like the query")
        require_one_float_type(output, self.query)
        if self.softmax_lse_flag:
            fits = lse.shape == self.lse_shape and lse.dtype == torch.float32
            require(fits, f"the LSE must be float32 {self.lse_shape}")
        if self.workspace is not None:
            require(self.workspace.numel() >= self.workspace_bytes, "the workspace is too small")
