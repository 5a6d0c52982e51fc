"""EAGLE3 with latent attention. The attention is transformers' own, that of DeepSeek-V3."""

from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3.modeling_deepseek_v3 import (
    DeepseekV3Attention,
    DeepseekV3RotaryEmbedding,
)

from ascend_spec.reference.eagle3 import DenseEagle3


class DenseEagle3Mla(DenseEagle3):
    def __init__(self, target: str | Path, draft: str | Path) -> None:
        super().__init__(target, draft)
        heads = {"num_key_value_heads": self.config.num_attention_heads}
        config = DeepseekV3Config(**self.options.values | heads, attn_implementation="eager")
        self.rotary = DeepseekV3RotaryEmbedding(config)
        self.attention = DeepseekV3Attention(config, layer_idx=0).eval()
        self.attention.o_proj = nn.Identity()  # the base class applies it
        for name, module in self.attention.named_children():
            if name != "o_proj":  # the first products take twice the width that it expects
                module.weight = nn.Parameter(self.weights[f"layers.0.self_attn.{name}"])
            if name.endswith("layernorm"):
                module.variance_epsilon = config.rms_norm_eps

    def _attend(self, rows: Tensor) -> Tensor:
        """With no mask, since only the last row counts."""
        angles = self.rotary(rows, torch.arange(len(rows))[None])
        return self.attention(rows[None], angles, attention_mask=None)[0][0, -1]


REFERENCE = DenseEagle3Mla
