"""The first EAGLE: Llama layers with no norm before or after them, and the target's head."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers import LlamaConfig, LlamaModel

from ascend_spec.reference.dense import DenseDraft


class DenseEagle(DenseDraft):
    def __init__(self, target: str | Path, draft: str | Path) -> None:
        super().__init__(target)
        weights = load_file(Path(draft, "model.safetensors"))
        weights.setdefault("embed_tokens.weight", self.target.get_input_embeddings().weight)
        self.fc = weights.pop("fc.weight").float()
        self.body = LlamaModel(LlamaConfig.from_pretrained(draft)).float()
        self.body.layers[0].input_layernorm = self.body.norm = nn.Identity()
        self.body.load_state_dict(weights)

    def run_target(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        states = self.target.model(torch.tensor([tokens])).last_hidden_state[0]
        return self.target.lm_head(states), states

    def _last_row(self, ids: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        rows = linear(torch.cat([self.body.embed_tokens(ids), states], dim=-1), self.fc)
        state = self.body(inputs_embeds=rows[None], use_cache=False).last_hidden_state[0, -1]
        return self.target.lm_head(state), state


REFERENCE = DenseEagle
