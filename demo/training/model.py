"""A one-layer EAGLE3 draft, shaped for training. Parameter names are the checkpoint's."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import (
    LlamaMLP,
    LlamaRotaryEmbedding,
    apply_rotary_pos_emb,
)


class DraftLayer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width, eps = config.hidden_size, config.rms_norm_eps
        self.head_dim = width // config.num_attention_heads
        self.group = config.num_attention_heads // config.num_key_value_heads
        outputs = {"q_proj": width, "k_proj": width // self.group, "v_proj": width // self.group}
        self.self_attn = nn.ModuleDict(
            {name: nn.Linear(2 * width, size, bias=False) for name, size in outputs.items()}
        )
        self.self_attn["o_proj"] = nn.Linear(width, width, bias=False)
        self.mlp = LlamaMLP(config)
        self.input_layernorm = nn.RMSNorm(width, eps)
        self.hidden_norm = nn.RMSNorm(width, eps)
        self.post_attention_layernorm = nn.RMSNorm(width, eps)

    def project(
        self, embeds: Tensor, hidden: Tensor, rotary: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Query, key and value, each [rows, heads, T, head_dim]."""
        joined = torch.cat([self.input_layernorm(embeds), self.hidden_norm(hidden)], dim=-1)
        q, k, v = (
            self.self_attn[name](joined).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for name in ("q_proj", "k_proj", "v_proj")
        )
        q, k = apply_rotary_pos_emb(q, k, *rotary)
        return q, k.repeat_interleave(self.group, 1), v.repeat_interleave(self.group, 1)

    def finish(self, hidden: Tensor, q: Tensor, keys: list[Tensor], values: list[Tensor]) -> Tensor:
        """Row t sees position 0's keys up to t, and only its own key of each later position."""
        count, context = q.shape[2], keys[0].shape[2]
        future = torch.ones(count, context, dtype=torch.bool).triu(context - count + 1)
        scores = [(q @ keys[0].mT).masked_fill(future, -torch.inf)]
        scores += [(q * key).sum(-1, keepdim=True) for key in keys[1:]]
        weights = (torch.cat(scores, dim=-1) * self.head_dim**-0.5).softmax(-1)
        mixed = weights[..., :context] @ values[0]
        for index, value in enumerate(values[1:]):
            mixed = mixed + weights[..., context + index, None] * value
        hidden = hidden + self.self_attn["o_proj"](mixed.transpose(1, 2).flatten(2))
        return hidden + self.mlp(self.post_attention_layernorm(hidden))


class TrainableDraft(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.fc = nn.Linear(3 * config.hidden_size, config.hidden_size, bias=False)
        self.midlayer = DraftLayer(config)
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.rotary = LlamaRotaryEmbedding(config)

    def forward(self, aux: Tensor, embeds: Tensor, first: int, rows: list[int]) -> list[Tensor]:
        """Drafts from each token t >= first, as at inference but teacher-forced.

        aux is [rows, T, 3 * hidden]; embeds is [rows, T + positions, hidden], not shifted.
        Position j runs on the first rows[j] sequences.
        """
        length = aux.shape[1]
        hidden, start = self.fc(aux), 0
        keys: list[Tensor] = []
        values: list[Tensor] = []
        outputs = []
        for step, count in enumerate(rows):
            hidden, embeds = hidden[:count], embeds[:count]
            rotary = self.rotary(hidden, torch.arange(start + step, length + step)[None])
            shifted = embeds[:, start + step + 1 : length + step + 1]
            q, k, v = self.midlayer.project(shifted, hidden, rotary)
            keys = [key[:count] for key in (*keys, k)]
            values = [value[:count] for value in (*values, v)]
            skip, start = first - start, first
            hidden = self.midlayer.finish(hidden[:, skip:], q[:, :, skip:], keys, values)
            outputs.append(self.norm(hidden))
        return outputs
