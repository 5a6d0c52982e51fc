"""DFlash: one pass over a block, which is the newest token and then masks."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu
from transformers import Qwen3Config
from transformers.models.qwen3.modeling_qwen3 import Qwen3RotaryEmbedding, rotate_half

from ascend_spec.checkpoint.blocks import BlockConfig
from ascend_spec.checkpoint.files import read_config, read_tensors
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.reference.dense import DenseDraft, layer_inputs
from ascend_spec.reference.quantised import read_rotation


class DenseDFlash(DenseDraft):
    method: ClassVar[str] = "dflash"

    def __init__(self, target: str | Path, draft: str | Path) -> None:
        if read_rotation(Path(target)) is not None or Path(draft, "mask_embedding.pt").exists():
            raise ValueError("it takes neither a QuaRot target nor a mask_embedding.pt")
        super().__init__(target)
        self.own = BlockConfig(DraftConfig(read_config(Path(draft))), self.method)
        self.config = Qwen3Config(**self.own.config.values | {"layer_types": None})
        self.rotary = Qwen3RotaryEmbedding(self.config)
        stored = {name: each.read() for name, each in read_tensors(Path(draft)).items()}
        self.weights = {name.removesuffix(".weight"): w.float() for name, w in stored.items()}
        self.weights.setdefault("embed_tokens", self.target.get_input_embeddings().weight)
        self.weights.setdefault("lm_head", self.target.get_output_embeddings().weight)
        self.target_ids = torch.arange(len(self.weights["lm_head"])) + stored.get("d2t", 0)

    def run_target(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        with layer_inputs(self.target.model.get_decoder()) as inputs:
            output = self.target(torch.tensor([tokens]), use_cache=False)
        joined = torch.cat([inputs[layer] for layer in sorted(self.own.target_layers)], dim=-1)
        return output.logits[0], self._norm(self._project(joined, "fc"), "hidden_norm")

    def drafts_within(self, room: int) -> int:
        """A block that runs past the context's end has lost some of its rows."""
        return self.positions if self.own.rows(self.positions) <= room + 1 else 0

    @torch.no_grad()
    def draft(
        self,
        tokens: Sequence[int],
        states: Tensor,
        count: int,
        forced: Sequence[int] = (),
        first_keys: Sequence[int] = (),
    ) -> tuple[list[int], Tensor]:
        """The first `count` guesses of a block for `positions`."""
        masks = [self.own.get("mask_token_id")] * (self.own.rows(self.positions) - 1)
        rows = self.weights["embed_tokens"][[tokens[-1], *masks]]
        for layer in range(self.config.num_hidden_layers):
            rows = self._layer(layer, rows, states[: len(tokens) - 1])
        previous, drafts, all_logits = tokens[-1], [], []
        for position, row in enumerate(self._norm(rows, "norm")[-self.positions :][:count]):
            all_logits.append(self._logits(row, previous))
            drafts.append(int(self.target_ids[all_logits[-1].argmax()]))
            previous = forced[position] if forced else drafts[-1]
        return drafts, torch.stack(all_logits)

    def _logits(self, row: Tensor, previous: int) -> Tensor:
        return self._project(row, "lm_head")

    def _layer(self, index: int, rows: Tensor, context: Tensor) -> Tensor:
        name = f"layers.{index}"
        rows = rows + self._attend(index, self._norm(rows, f"{name}.input_layernorm"), context)
        return rows + self._mlp(name, self._norm(rows, f"{name}.post_attention_layernorm"))

    def _mlp(self, layer: str, rows: Tensor) -> Tensor:
        gate, up = (self._project(rows, f"{layer}.mlp.{x}_proj") for x in ("gate", "up"))
        return self._project(silu(gate) * up, f"{layer}.mlp.down_proj")

    def _attend(self, index: int, rows: Tensor, context: Tensor) -> Tensor:
        """The context gives keys and values as the block's own rows do, and no queries."""
        name, everything = f"layers.{index}.self_attn", torch.cat([context, rows])
        query, keys, values = (
            self._project(everything, f"{name}.{x}_proj").unflatten(1, (-1, self.config.head_dim))
            for x in "qkv"
        )
        query = self._turned(self._norm(query, f"{name}.q_norm"))[len(context) :]
        keys = self._turned(self._norm(keys, f"{name}.k_norm"))
        scores = torch.einsum("qhgd,thd->hgqt", query.unflatten(1, (keys.shape[1], -1)), keys)
        ahead = torch.arange(len(keys)) - torch.arange(len(context), len(keys))[:, None]
        hidden = ahead.abs() >= (self.own.window(index) or len(keys))
        hidden |= (ahead > 0) & self.own.is_causal(index)
        weights = (scores / self.config.head_dim**0.5).masked_fill(hidden, -torch.inf).softmax(-1)
        attended = torch.einsum("hgqt,thd->qhgd", weights, values)
        return self._project(attended.flatten(1), f"{name}.o_proj")

    def _turned(self, heads: Tensor) -> Tensor:
        cos, sin = (x[0, :, None] for x in self.rotary(heads, torch.arange(len(heads))[None]))
        return heads * cos + rotate_half(heads) * sin

    def _project(self, x: Tensor, name: str) -> Tensor:
        return linear(x, self.weights[name], self.weights.get(f"{name}.bias"))

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return rms_norm(x, x.shape[-1:], self.weights[name], self.config.rms_norm_eps)


REFERENCE = DenseDFlash
