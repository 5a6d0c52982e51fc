"""A made-up step of a block draft, on which the op and `join_keys` must equal plain attention."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascend_spec import ops
from ascend_spec.ops.block_attention import BlockAttention, DeviceLengths

_BLOCK, _MASK_SIZE = 128, 2048
_TOLERANCE = {torch.float32: 1e-4, torch.float16: 0.01, torch.bfloat16: 0.05}


@dataclass(frozen=True)
class BlockCase:
    attention: BlockAttention
    heads: int
    kv_heads: int
    size: int
    dtype: torch.dtype

    def _steps(self) -> list[tuple[int, int]]:
        """L and E. The strips cross the edges of blocks, and some contexts are tiny."""
        drafts, long = self.attention.drafts, (self.attention.window or 0) + _BLOCK
        each = [(long + 2, long + 2 - rejected) for rejected in (0, drafts // 2, drafts)]
        return [*each, (1, 1), (drafts + 1, 1), (_BLOCK + drafts - 1, _BLOCK - 1)]

    def error(self) -> float:
        """The largest, as a share of what rounding explains. It waits for the device."""
        steps, rows, die = self._steps(), self.attention.rows, torch.Generator().manual_seed(0)
        blocks = -(-(steps[0][0] + rows) // _BLOCK)
        query, keys, values = (
            torch.randn(*shape, self.size, generator=die, device="cpu").to(self.dtype)
            for shape in [(len(steps), rows, self.heads), *[(blocks, _BLOCK, self.kv_heads)] * 2]
        )
        table = torch.randperm(blocks, generator=die, device="cpu")
        found = self._on_device(query, keys, values, table.int().repeat(len(steps), 1))
        keys, values = (cache[table].flatten(0, 1) for cache in (keys, values))
        requests = zip(query, steps, strict=True)
        wanted = [self._plainly(own, keys, values, kept) for own, (_, kept) in requests]
        errors = (found - torch.cat(wanted)).abs().nan_to_num(torch.inf)
        return float(errors.max()) / _TOLERANCE[self.dtype]

    def _on_device(self, *tensors: Tensor) -> Tensor:
        own, (verified, kept) = self.attention, np.array(self._steps(), dtype=np.int32).T
        query, keys, values, table = (tensor.to("npu") for tensor in tensors)
        mask = torch.ones(_MASK_SIZE, _MASK_SIZE, dtype=torch.int8, device="cpu").triu(1)
        attended, log_sums = torch.ops.npu.npu_fused_infer_attention_score(
            *(query.flatten(0, 1), keys.flatten(2), values.flatten(2)),
            atten_mask=mask.to("npu") if own.window else None,
            actual_seq_lengths=[own.rows * (1 + at) for at in range(len(kept))],
            actual_seq_lengths_kv=own.certain_keys(verified).tolist(),
            block_table=table,
            block_size=_BLOCK,
            num_heads=self.heads,
            num_key_value_heads=self.kv_heads,
            scale=own.scale,
            input_layout="TND",
            softmax_lse_flag=True,
            **own.band(),
        )
        lists = (verified, kept + own.rows, (kept[:, None] + np.arange(own.rows)).ravel())
        lengths = DeviceLengths(*(torch.tensor(each, device="npu") for each in lists))
        own.join(query.flatten(0, 1), (keys, values, table), lengths, attended, log_sums)
        return attended.cpu().float()

    def _plainly(self, query: Tensor, keys: Tensor, values: Tensor, kept: int) -> Tensor:
        own, places = self.attention, torch.arange(kept + self.attention.rows, device="cpu")
        ahead = places - places[kept:, None]
        hidden = (ahead.abs() >= (own.window or len(places))) | ((ahead > 0) & own.is_causal)
        keys, values = (x[places].float() for x in (keys, values))
        grouped = query.float().unflatten(1, (self.kv_heads, -1))
        scores = torch.einsum("qhgd,thd->hgqt", grouped, keys) * own.scale
        weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
        return torch.einsum("hgqt,thd->qhgd", weights, values).flatten(1, 2)

    def self_test(self) -> None:
        ops.load()
        if (error := self.error()) > 1:
            raise RuntimeError(
                f"ascend-spec's kernel join_keys failed its start-up test, by {error:.3g} times "
                f'what rounding explains, for {self}. Leave "wait_for_lengths": false out.'
            )
