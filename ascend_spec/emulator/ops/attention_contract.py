"""The arguments of npu_fused_infer_attention_score and its v2, and the rules that they keep."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ascend_spec.emulator.device.dispatch import Argument
from ascend_spec.emulator.ops.registry import (
    ContractError,
    require,
    require_contiguous,
    require_one_float_type,
    require_whole_blocks,
)

UNLIMITED = 2147483647
CAUSAL_MASK_SHAPE = (2048, 2048)
LATENT_SIZE, ROTARY_SIZE = 512, 64  # the two parts of an MLA key

# The query's axes, and after an underscore the output's. All but the first two are for MLA only.
LAYOUTS = ("TND", "BSND", "BNSD", "TND_NTD", "BSND_NBSD", "BNSD_NBSD")

SCHEMA_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, *, Tensor? atten_mask=None,"
    " SymInt[]? actual_seq_lengths=None, SymInt[]? actual_seq_lengths_kv=None,"
    " Tensor? antiquant_scale=None, Tensor? block_table=None, Tensor? query_rope=None,"
    " Tensor? key_rope=None, int num_heads=1, float scale=1.0,"
    f' int pre_tokens={UNLIMITED}, int next_tokens={UNLIMITED}, str input_layout="BSH",'
    " int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0,"
    " int antiquant_mode=0, bool softmax_lse_flag=False"
)
V2_SCHEMA_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, *, Tensor? query_rope=None, Tensor? key_rope=None,"
    " Tensor? atten_mask=None, SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_kvlen=None,"
    " Tensor? block_table=None, Tensor? learnable_sink=None, int num_query_heads=1,"
    f" int num_key_value_heads=0, float softmax_scale=1.0, int pre_tokens={UNLIMITED},"
    f' int next_tokens={UNLIMITED}, str input_layout="BSH", int sparse_mode=0, int block_size=0,'
    " int inner_precise=0, bool return_softmax_lse=False"
)
# The arguments that v2 has renamed. An `AttentionCall` has a field for each of the others.
V2_NAMES = {
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "return_softmax_lse": "softmax_lse_flag",
}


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
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    learnable_sink: Tensor | None = None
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

    @classmethod
    def of(cls, *args: Argument, **kwargs: Argument) -> "AttentionCall":
        """From the arguments of either version."""
        return cls(*args, **{V2_NAMES.get(name, name): value for name, value in kwargs.items()})

    @property
    def query_axes(self) -> str:
        return self.input_layout.partition("_")[0]

    @property
    def output_axes(self) -> str:
        return self.input_layout.rpartition("_")[2]

    @property
    def packed(self) -> bool:
        return self.query_axes == "TND"

    @property
    def is_latent(self) -> bool:
        """MLA's decode, which attends to the cached rows themselves."""
        return self.query_rope is not None and self.query.shape[-1] == LATENT_SIZE

    def by_row(self, tensor: Tensor, axes: str) -> Tensor:
        """A view of a tensor with those axes as TND, or as BSND."""
        return tensor.permute([axes.index(axis) for axis in ("TND" if self.packed else "BSND")])

    @property
    def rows_each(self) -> int:
        """Of a query that is not packed."""
        return self.query.shape[self.query_axes.index("S")]

    @property
    def output_shape(self) -> tuple[int, ...]:
        sizes = dict(zip(self.query_axes, self.query.shape, strict=True))
        if self.block_table is None:
            sizes["D"] = self.value.shape[-1]
        return tuple(sizes[axis] for axis in self.output_axes)

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_heads

    @property
    def lse_shape(self) -> tuple[int, ...]:
        if not self.softmax_lse_flag:
            return (1,)
        rows = self.query.shape[0]
        return (rows, self.num_heads, *(() if self.packed else (self.rows_each,)), 1)

    @property
    def workspace_bytes(self) -> int:
        """The vendor's formula is not public. This one grows with the query, as that does."""
        return 4 * self.query.numel()

    @cached_property
    def query_lens(self) -> list[int]:
        if self.packed:
            return _differences(self.actual_seq_lengths or [])
        rows = self.rows_each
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
        layouts = LAYOUTS if self.is_latent else LAYOUTS[:2]
        require(self.input_layout in layouts, f"layout {self.input_layout} is not emulated")
        require(self.antiquant_scale is None, "a quantised KV cache is not emulated")
        require_one_float_type(self.query, self.key, self.value)
        require_contiguous(block_table=self.block_table)
        require_layout = require_contiguous if self.block_table is None else require_whole_blocks
        require_layout(key=self.key, value=self.value)
        self._check_heads()
        if self.query_rope is not None or self.key_rope is not None:
            self._check_rotary_parts(self.query_rope, self.key_rope)
        if self.learnable_sink is not None:
            self._check_sink(self.learnable_sink)
        self._check_lengths()
        self._check_dense_kv() if self.block_table is None else self._check_paging(self.block_table)
        self._check_mask()
        if self.out is not None:
            self._check_outputs(*self.out)

    def _check_heads(self) -> None:
        require(self.query.ndim == len(self.query_axes), f"the query is not {self.query_axes}")
        heads, size = self.by_row(self.query, self.query_axes).shape[-2:]
        require(heads == self.num_heads <= 256, "num_heads must match the query, up to 256")
        if self.is_latent:
            require(heads in (1, 2, 4, 8, 16, 32, 64, 128), "MLA needs 2**n heads, up to 128")
            require(self.kv_heads == 1, "MLA needs one KV head")
            return
        ratio, rest = divmod(heads, self.kv_heads)
        require(rest == 0 and ratio <= 64, "each KV head must serve equally many heads, up to 64")
        require(size <= 512 and size % 16 == 0, "the head size must be a multiple of 16, up to 512")

    def _check_rotary_parts(self, query_rope: Tensor | None, key_rope: Tensor | None) -> None:
        if query_rope is None or key_rope is None:
            raise ContractError("query_rope and key_rope must come together")
        require_one_float_type(self.query, query_rope, key_rope)
        (require_whole_blocks if self.is_latent else require_contiguous)(key_rope=key_rope)
        sizes = {self.query.shape[-1], self.key.shape[-1], self.value.shape[-1]}
        require(sizes in ({128}, {LATENT_SIZE}), "with rotary parts, the head size is 128 or 512")
        for name, whole, part in (("query", self.query, query_rope), ("key", self.key, key_rope)):
            shape = (*whole.shape[:-1], ROTARY_SIZE)
            require(part.shape == shape, f"{name}_rope must be {shape}")
        require(self.query.numel() and self.key.numel(), "MLA takes no empty tensor")
        require(self.is_latent or self.block_table is None, "only heads of 512 are paged")
        is_paged = self.block_table is not None
        require(is_paged or not self.is_latent or self.packed, "latents must be paged, or TND")

    def _check_sink(self, sink: Tensor) -> None:
        require(self.packed and self.query.shape[-1] <= 128, "sinks need TND, and heads up to 128")
        require(sink.shape == (self.num_heads,), "there must be one sink for each head")
        exact = sink.dtype == self.query.dtype == torch.float32
        require(exact or sink.dtype == torch.bfloat16, "sinks must be bfloat16")

    def _check_lengths(self) -> None:
        if self.packed:
            require(0 < len(self.query_lens) <= 4096, "TND needs 1 to 4096 query lengths")
            require(min(self.query_lens) >= 0, "TND query lengths must be cumulative")
            require(sum(self.query_lens) == len(self.query), "the last query length must equal T")
        else:
            require(max(self.query_lens) <= self.rows_each, "a query length exceeds S")
        if self.is_latent:
            require(max(self.query_lens) <= 16, "MLA takes up to 16 rows a request from the cache")
        require(min(self.kv_lens) >= 0, "a KV length is negative")

    def _check_dense_kv(self) -> None:
        heads = (self.kv_heads, self.query.shape[-1])
        values = (heads, (self.kv_heads, 128)) if heads[1] == 192 else (heads,)
        fits = self.key.shape[-2:] == heads and self.value.shape[-2:] in values
        require(fits and len(self.key) == len(self.value), f"KV heads must be {heads}")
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
        blocks = (block, (1, *block)) if self.is_latent else (block,)
        fits = self.key.shape == self.value.shape and self.key.shape[1:] in blocks
        require(fits, f"blocks must be {block}")
        require(block[1] <= 65535, "KV heads times head size exceeds 65535")
        step, most = (16, 1024)
        if not (self.packed or self.is_latent):
            step, most = 128 if self.rows_each > 1 else 16, 512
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
        batch, rows = len(self.query), self.rows_each
        require(mask.ndim in (3, 4), "a custom mask is (B, Sq, Skv) or (B, 1, Sq, Skv)")
        require(len(mask) in (1, batch), f"the mask has {len(mask)} requests, the query {batch}")
        require(mask.shape[-2] >= rows, "the mask has fewer rows than the query")
        needed = max(self.kv_lens)
        if self.block_table is not None:
            blocks = self.block_table.shape[1] if rows == 1 else -(-needed // self.block_size)
            needed = blocks * self.block_size
        require(mask.shape[-1] >= needed, f"the mask must cover {needed} keys")

    def _check_outputs(self, output: Tensor, lse: Tensor) -> None:
        require(output.shape == self.output_shape, f"the output must be {self.output_shape}")
        require_one_float_type(output, self.query)
        if self.softmax_lse_flag:
            fits = lse.shape == self.lse_shape and lse.dtype == torch.float32
            require(fits, f"the LSE must be float32 {self.lse_shape}")
        if self.workspace is not None:
            require(self.workspace.numel() >= self.workspace_bytes, "the workspace is too small")
