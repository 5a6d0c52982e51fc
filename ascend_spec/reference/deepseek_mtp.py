"""DeepSeek-V3's MTP layer: one more decoder layer, stored after the target's last.

It joins a token's normed embedding with the normed state of the token before, and has a norm of
its own. If it stores no head, it has the target's.
"""

from collections.abc import Sequence
from copy import copy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm

from ascend_spec.checkpoint.files import read_config, read_tensors
from ascend_spec.reference.dense import DenseDraft

_AROUND_THE_LAYER = ("enorm", "hnorm", "eh_proj", "shared_head.norm")


class DenseDeepseekMtp(DenseDraft):
    def __init__(self, target: str | Path, draft: str | Path) -> None:
        """transformers skips the layer, unless it is told that the model has one more."""
        config, stored = read_config(Path(draft)), read_tensors(Path(draft))
        depth = config["num_hidden_layers"]
        lists = {key: [*own, own[-1]] for key, own in config.items() if key.endswith("layer_types")}
        super().__init__(draft, num_hidden_layers=depth + 1, **lists)
        self.weights = {
            name: stored[f"model.layers.{depth}.{name}.weight"].read().float()
            for name in _AROUND_THE_LAYER
        }
        head = stored.get(f"model.layers.{depth}.shared_head.head.weight")
        self.head = head.read().float() if head else self.target.lm_head.weight
        model = self.target.model
        self.body = copy(model)
        self.body._modules = model._modules | {
            "layers": model.layers[depth:],
            "norm": nn.Identity(),
        }
        model.layers = model.layers[:depth]

    def run_target(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        states = self.target.model(torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
        return self.target.lm_head(states), states

    def _last_row(self, ids: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        embeds = self.body.embed_tokens(ids)
        if not self.first_key:  # the first position has no embedding
            embeds[0] = 0
        parts = [self._norm(embeds, "enorm"), self._norm(states, "hnorm")]
        rows = linear(torch.cat(parts, dim=-1), self.weights["eh_proj"])
        output = self.body(inputs_embeds=rows[None], use_cache=False).last_hidden_state[0, -1]
        normed = self._norm(output, "shared_head.norm")
        logits = linear(normed, self.head)
        return logits, normed

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return rms_norm(x, x.shape[-1:], self.weights[name], self.target.config.rms_norm_eps)


REFERENCE = DenseDeepseekMtp
