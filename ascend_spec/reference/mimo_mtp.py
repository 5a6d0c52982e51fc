"""MiMo's MTP layer, which lies in the target's own checkpoint: one Qwen2 layer and three norms."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm

from ascend_spec.reference.dense import DenseDraft

_PREFIX = "model.mtp_layers.0."
_AROUND_THE_LAYER = ("token_layernorm", "hidden_layernorm", "input_proj", "final_layernorm")


class DenseMimoMtp(DenseDraft):
    def __init__(self, target: str | Path, draft: str | Path) -> None:
        super().__init__(target)
        stored = load_file(Path(draft, "model.safetensors"))
        own = {k.removeprefix(_PREFIX): w.float() for k, w in stored.items() if _PREFIX in k}
        self.weights = {name: own.pop(f"{name}.weight") for name in _AROUND_THE_LAYER}
        self.body = deepcopy(self.target.model)
        del self.body.layers[1:]
        self.body.layers[0].load_state_dict(own)
        # The draft is handed the target's states from before their last norm.
        self.final_norm = self.target.model.norm
        self.body.norm = self.target.model.norm = nn.Identity()

    def run_target(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        states = self.target.model(torch.tensor([tokens])).last_hidden_state[0]
        return self.target.lm_head(self.final_norm(states)), states

    def _last_row(self, ids: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        embeds = self.body.embed_tokens(ids)
        if not self.first_key:  # the first position has no embedding
            embeds[0] = 0
        parts = [self._norm(states, "hidden_layernorm"), self._norm(embeds, "token_layernorm")]
        rows = linear(torch.cat(parts, dim=-1), self.weights["input_proj"])
        output = self.body(inputs_embeds=rows[None], use_cache=False).last_hidden_state[0, -1]
        state = self._norm(output, "final_layernorm")
        return self.target.lm_head(state), state

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return rms_norm(x, x.shape[-1:], self.weights[name], self.target.config.rms_norm_eps)


REFERENCE = DenseMimoMtp
