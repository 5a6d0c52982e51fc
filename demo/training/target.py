"""Runs the target on a batch, and keeps the states that a draft learns from."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
AUX_LAYERS = (2, 15, 27)  # vLLM's default for 30 layers: the states entering these layers


class BatchDecoder:
    """Runs rows of equal length. Unlike `generate`, it does not copy its cache each step."""

    def __init__(self, model: Any, rows: int, length: int) -> None:
        self.body, config = model.model, model.config
        self.head_dim = config.hidden_size // config.num_attention_heads
        shape = (config.num_hidden_layers, 2, rows, config.num_key_value_heads, length)
        self.cache = torch.empty(*shape, self.head_dim)
        self.filled = 0

    def feed(self, ids: Tensor) -> Tensor:
        """[rows or 1, T] ids -> [rows or 1, T, 4 * hidden]: three aux states and the final one."""
        hidden = self.body.embed_tokens(ids)
        positions = torch.arange(self.filled, self.filled + ids.shape[1])
        rotary = self.body.rotary_emb(hidden, positions[None])
        kept = []
        for index, layer in enumerate(self.body.layers):
            if index in AUX_LAYERS:
                kept.append(hidden)
            normed = layer.input_layernorm(hidden)
            hidden = hidden + self._attend(layer.self_attn, self.cache[index], normed, rotary)
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        self.filled += ids.shape[1]
        return torch.cat([*kept, self.body.norm(hidden)], dim=-1)

    def _attend(self, attn: Any, cache: Tensor, x: Tensor, rotary: tuple[Tensor, Tensor]) -> Tensor:
        rows, count, _ = x.shape
        end = self.filled + count
        q, k, v = (
            proj(x).view(rows, count, -1, self.head_dim).transpose(1, 2)
            for proj in (attn.q_proj, attn.k_proj, attn.v_proj)
        )
        q, k = apply_rotary_pos_emb(q, k, *rotary)
        cache[0, :, :, self.filled : end], cache[1, :, :, self.filled : end] = k, v
        keys, values = cache[:, :rows, :, :end]
        visible = torch.ones(count, end, dtype=torch.bool).tril(self.filled)
        grouped = q.reshape(rows, keys.shape[1], -1, self.head_dim)
        mask = visible.repeat(grouped.shape[2] // count, 1)
        out = scaled_dot_product_attention(grouped, keys, values, mask)
        return attn.o_proj(out.reshape(q.shape).transpose(1, 2).flatten(2))
