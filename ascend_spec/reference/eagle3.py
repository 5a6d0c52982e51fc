"""EAGLE3: one layer over three of the target's states, with a vocabulary of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from ascend_spec.checkpoint.files import read_config, read_tensors
from ascend_spec.checkpoint.formats import DraftConfig, rotary_kind
from ascend_spec.reference.dense import DenseDraft, layer_inputs
from ascend_spec.reference.quantised import read_rotation

_FIXED_ANGLES = ("default", "llama3", "linear", "yarn")


def _mrope_axes(rotary: Mapping[str, Any], frequencies: int) -> list[int]:
    """Which of a token's three positions each frequency takes. Without M-RoPE, it is the time."""
    sections = rotary.get("mrope_section", [frequencies])
    if rotary.get("mrope_interleaved"):
        return [at % 3 if at // 3 < sections[at % 3] else 0 for at in range(frequencies)]
    return [axis for axis, count in enumerate(sections) for _ in range(count)]


class DenseEagle3(DenseDraft):
    def __init__(self, target: str | Path, draft: str | Path) -> None:
        super().__init__(target)
        self.options = DraftConfig(read_config(Path(draft)))
        self.config = LlamaConfig(**self.options.values)
        if (
            self.config.num_hidden_layers != 1
            or rotary_kind(self.options.rotary) not in _FIXED_ANGLES
        ):
            raise ValueError(f"it takes one draft layer, with rotary embeddings of {_FIXED_ANGLES}")
        rotary = LlamaRotaryEmbedding(self.config)
        self.speeds, self.gain = rotary.inv_freq, torch.tensor(float(rotary.attention_scaling))
        stored = {name: each.read() for name, each in read_tensors(Path(draft)).items()}
        self.weights = {name.removesuffix(".weight"): w.float() for name, w in stored.items()}
        self.rotation = read_rotation(Path(target))
        shared = self._unrotated(self.target.get_input_embeddings().weight)
        self.weights.setdefault("embed_tokens", shared)
        self.weights.setdefault("lm_head", self.target.get_output_embeddings().weight)
        self.target_ids = torch.arange(len(self.weights["lm_head"])) + stored.get("d2t", 0)
        self.axes = _mrope_axes(self.options.rotary or {}, len(self.speeds))
        depth = self.target.config.get_text_config().num_hidden_layers
        self.aux_layers = sorted(self.options.given_layer_ids or (2, depth // 2, depth - 3))

    def run_target(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        with layer_inputs(self.target.model.get_decoder()) as inputs:
            output = self.target(**self._target_inputs(tokens), use_cache=False)
        if not self.options.eagle_config.get("use_aux_hidden_state", True):
            return output.logits[0], self.target.model.get_decoder().norm(inputs[-1])
        entering = [self._unrotated(inputs[layer]) for layer in self.aux_layers]
        if "input_norm" in self.weights:
            entering = list(
                self._norm(torch.cat(entering, -1), "input_norm").chunk(len(entering), -1)
            )
        if self.options.get("fc_norm"):
            entering = [self._norm(state, f"fc_norm.{i}") for i, state in enumerate(entering)]
        return output.logits[0], linear(torch.cat(entering, dim=-1), self.weights["fc"])

    def _unrotated(self, states: Tensor) -> Tensor:
        """The draft was trained on the target as it was before QuaRot."""
        return states if self.rotation is None else states @ self.rotation.T

    def _target_inputs(self, tokens: Sequence[int]) -> dict[str, Tensor]:
        return {"input_ids": torch.tensor([tokens])}

    def _positions(self, rows: int) -> Tensor:
        """[3, rows]: time, height and width. In text, each is the token's index."""
        return torch.arange(rows).expand(3, -1)

    def _last_row(self, ids: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        embeds = self._norm(self.weights["embed_tokens"][ids], "layers.0.input_layernorm")
        normed = self._norm(states, "layers.0.hidden_norm")
        attended = self._attend(torch.cat([embeds, normed], dim=-1))
        residual = normed if self.options.get("norm_before_residual") else states
        state = residual[-1] + self._project(attended, "self_attn.o_proj")
        normed = self._norm(state, "layers.0.post_attention_layernorm")
        gated = silu(self._project(normed, "mlp.gate_proj")) * self._project(normed, "mlp.up_proj")
        state = state + self._project(gated, "mlp.down_proj")
        for_head = self._norm(state, "norm")
        for_next = for_head if self.options.get("norm_output") else state
        return linear(for_head, self.weights["lm_head"]), for_next

    def _attend(self, rows: Tensor) -> Tensor:
        """The last row's attention over all rows."""
        size = self.config.head_dim
        positions = self._positions(len(rows))[self.axes].T  # [rows, frequencies]
        query = self._project(rows[-1:], "self_attn.q_proj").view(1, -1, size)
        keys = self._project(rows, "self_attn.k_proj").view(len(rows), -1, size)
        values = self._project(rows, "self_attn.v_proj").view(len(rows), -1, size)
        query = self._rotate(query, positions[-1:]).view(keys.shape[1], -1, size)
        scores = torch.einsum("hgd,thd->hgt", query, self._rotate(keys, positions)) / size**0.5
        return torch.einsum("hgt,thd->hgd", scores.softmax(-1), values).flatten()

    def _rotate(self, heads: Tensor, positions: Tensor) -> Tensor:
        angles = positions[:, None] * self.speeds
        turned = torch.complex(*heads.chunk(2, dim=-1)) * torch.polar(self.gain, angles)
        return torch.cat([turned.real, turned.imag], dim=-1)

    def _project(self, x: Tensor, name: str) -> Tensor:
        name = f"layers.0.{name}"
        return linear(x, self.weights[name], self.weights.get(f"{name}.bias"))

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return rms_norm(x, x.shape[-1:], self.weights[name], self.config.rms_norm_eps)


REFERENCE = DenseEagle3
