"""EAGLE3: one layer over three of the target's states, with a vocabulary of its own."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu

from ascend_spec.reference.dense import DenseDraft


class DenseEagle3(DenseDraft):
    """Reads a one-layer draft in the SpecForge format, with unscaled rotary embeddings."""

    def __init__(self, target: str | Path, draft: str | Path) -> None:
        super().__init__(target)
        self.config = json.loads(Path(draft, "config.json").read_text())
        weights = load_file(Path(draft, "model.safetensors"))
        self.target_ids = weights["d2t"] + torch.arange(len(weights["d2t"]))
        self.weights = {name.removesuffix(".weight"): w.float() for name, w in weights.items()}
        self.weights.setdefault("embed_tokens", self.target.get_input_embeddings().weight.detach())
        if self.config["rope_parameters"]["rope_type"] != "default":
            raise ValueError("the reference does not scale rotary embeddings")
        depth = self.target.config.num_hidden_layers
        self.aux_layers = self.config.get("eagle_aux_hidden_state_layer_ids") or (
            2,
            depth // 2,
            depth - 3,
        )

    def run_target(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        output = self.target(torch.tensor([tokens]), output_hidden_states=True)
        entering = torch.cat([output.hidden_states[layer][0] for layer in self.aux_layers], dim=-1)
        return output.logits[0], linear(entering, self.weights["fc"])

    def _last_row(self, ids: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        embeds = self._norm(self.weights["embed_tokens"][ids], "midlayer.input_layernorm")
        joined = torch.cat([embeds, self._norm(states, "midlayer.hidden_norm")], dim=-1)
        state = states[-1] + self._project(self._attend(joined), "self_attn.o_proj")
        normed = self._norm(state, "midlayer.post_attention_layernorm")
        gated = silu(self._project(normed, "mlp.gate_proj")) * self._project(normed, "mlp.up_proj")
        state = state + self._project(gated, "mlp.down_proj")
        return linear(self._norm(state, "norm"), self.weights["lm_head"]), state

    def _attend(self, rows: Tensor) -> Tensor:
        """The last row's attention over all rows."""
        size = self.config["head_dim"]
        positions = torch.arange(len(rows))
        query = self._project(rows[-1:], "self_attn.q_proj").view(1, -1, size)
        keys = self._project(rows, "self_attn.k_proj").view(len(rows), -1, size)
        values = self._project(rows, "self_attn.v_proj").view(len(rows), -1, size)
        query = self._rotate(query, positions[-1:]).view(keys.shape[1], -1, size)
        scores = torch.einsum("hgd,thd->hgt", query, self._rotate(keys, positions)) / size**0.5
        return torch.einsum("hgt,thd->hgd", scores.softmax(-1), values).flatten()

    def _rotate(self, heads: Tensor, positions: Tensor) -> Tensor:
        half = heads.shape[-1] // 2
        speeds = self.config["rope_parameters"]["rope_theta"] ** (-torch.arange(half) / half)
        angles = positions[:, None, None] * speeds
        turned = torch.complex(*heads.split(half, dim=-1)) * torch.polar(torch.ones(()), angles)
        return torch.cat([turned.real, turned.imag], dim=-1)

    def _project(self, x: Tensor, name: str) -> Tensor:
        return linear(x, self.weights[f"midlayer.{name}"])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return rms_norm(x, x.shape[-1:], self.weights[name], self.config["rms_norm_eps"])
