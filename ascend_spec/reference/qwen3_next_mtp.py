"""The MTP layer of Qwen3-Next and Qwen3.5: a full-attention layer like the target's own.

It joins a token's normed embedding with the normed state of the token before, and shares the
target's embedding and head. Every norm scales by 1 + its weight.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm

from ascend_spec.checkpoint.files import read_tensors
from ascend_spec.checkpoint.quantised import read_description
from ascend_spec.reference.dense import DenseDraft
from ascend_spec.reference.quantised import QuantisedCheckpoint

_LAYER = "mtp.layers.0."


class DenseQwen3NextMtp(DenseDraft):
    def __init__(self, target: str | Path, draft: str | Path) -> None:
        super().__init__(target)
        self.weights = _mtp_weights(Path(draft))
        self.body = self.target.model
        index = self.body.config.layer_types.index("full_attention")
        self.layer = type(self.body.layers[index])(self.body.config, index).requires_grad_(False)
        own = {k.removeprefix(_LAYER): w for k, w in self.weights.items() if k.startswith(_LAYER)}
        self.layer.load_state_dict(_with_experts_stacked(own))

    def run_target(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        states = self.body(torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
        return self.target.lm_head(states), states

    def _last_row(self, ids: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        embeds = self._norm(self._embed(ids), "pre_fc_norm_embedding")
        joined = torch.cat([embeds, self._norm(states, "pre_fc_norm_hidden")], dim=-1)
        rows, layer = linear(joined, self.weights["mtp.fc.weight"])[None], self.layer
        rotary = self.body.rotary_emb(rows, self._positions(len(ids)))
        attended, _ = layer.self_attn(layer.input_layernorm(rows), rotary, attention_mask=None)
        last = (rows + attended)[:, -1:]
        state = self._norm((last + layer.mlp(layer.post_attention_layernorm(last)))[0, 0], "norm")
        return self.target.lm_head(state), state

    def _embed(self, ids: Tensor) -> Tensor:
        return self.body.embed_tokens(ids)

    def _positions(self, rows: int) -> Tensor:
        return torch.arange(rows)[None]

    def _norm(self, x: Tensor, name: str) -> Tensor:
        gain = 1 + self.weights[f"mtp.{name}.weight"]
        return rms_norm(x, x.shape[-1:], gain, self.body.config.rms_norm_eps)


def _mtp_weights(folder: Path) -> dict[str, Tensor]:
    if read_description(folder):
        weights = QuantisedCheckpoint(folder).float_weights()
        return {name: w.float() for name, w in weights.items() if name.startswith("mtp.")}
    stored = read_tensors(folder)
    return {name: w.read().float() for name, w in stored.items() if name.startswith("mtp.")}


def _with_experts_stacked(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Most checkpoints store each expert apart, and transformers holds them in two tensors."""
    if "mlp.experts.0.up_proj.weight" not in weights:
        return weights
    experts = range(len(weights["mlp.gate.weight"]))
    gate, up, down = (
        torch.stack([weights.pop(f"mlp.experts.{each}.{part}_proj.weight") for each in experts])
        for part in ("gate", "up", "down")
    )
    stacked = {"gate_up_proj": torch.cat([gate, up], dim=1), "down_proj": down}
    return weights | {f"mlp.experts.{name}": weight for name, weight in stacked.items()}


REFERENCE = DenseQwen3NextMtp
