"""DeepSeek-V3.2 and GLM-5. Each is DeepSeek-V3, with a mask from an indexer in each layer."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3Attention

from ascend_spec.checkpoint.files import read_config, read_tensors
from ascend_spec.checkpoint.quantised import read_description
from ascend_spec.reference.deepseek_mtp import DenseDeepseekMtp
from ascend_spec.reference.dense import with_config
from ascend_spec.reference.quantised import QuantisedCheckpoint

_AS_V3 = {"model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLM"]}


class DenseSparseMtp(DenseDeepseekMtp):
    def __init__(self, target: str | Path, draft: str | Path) -> None:
        config = read_config(Path(draft))
        with with_config(Path(draft), config | _AS_V3) as renamed:  # transformers lacks V3.2
            super().__init__(renamed, renamed)
        self.kept_keys = config["index_topk"]
        self.turns_pairs = config.get("indexer_rope_interleave", False)
        self.shares_choice = config.get("index_share_for_mtp_iteration", False)
        stored = _indexer_weights(Path(draft))
        for index, layer in enumerate([*self.target.model.layers, *self.body.layers]):
            prefix = f"model.layers.{index}.self_attn.indexer."
            own = {name.removeprefix(prefix): w for name, w in stored.items() if prefix in name}
            hook = partial(self._mask, None if _reuses_choice(config, index) else own)
            layer.self_attn.register_forward_pre_hook(hook, with_kwargs=True)

    def draft(self, tokens: Sequence[int], *args: Any, **kwargs: Any) -> tuple[list[int], Tensor]:
        self._first_row = len(tokens) - 2  # the one that position 0 drafts from
        return super().draft(tokens, *args, **kwargs)

    def _mask(
        self,
        weights: dict[str, Tensor] | None,
        attention: DeepseekV3Attention,
        args: tuple,
        kwargs: dict,
    ) -> tuple[tuple, dict]:
        """A layer without weights keeps the choice of the layer before."""
        if weights is not None:
            self._chosen = self._choose(weights, attention, kwargs)
        if self.shares_choice and attention is self.body.layers[0].self_attn:
            self._chosen[self._first_row + 1 :] = self._chosen[self._first_row]
        return args, kwargs | {"attention_mask": self._chosen[None, None]}

    def _choose(
        self, weights: dict[str, Tensor], attention: DeepseekV3Attention, kwargs: dict
    ) -> Tensor:
        """An additive mask. Only rows with more keys than are kept have a choice."""
        rows, kept = kwargs["hidden_states"][0], self.kept_keys
        mask = torch.full((len(rows), len(rows)), -torch.inf).triu(1)
        if len(rows) <= kept:
            return mask
        cos, sin = (x[0, :, None].chunk(2, -1)[0] for x in kwargs["position_embeddings"])
        angles, keys = torch.complex(cos, sin), linear(rows, weights["wk.weight"])
        size, gain, bias = keys.shape[-1], weights["k_norm.weight"], weights["k_norm.bias"]
        keys = self._rotate(layer_norm(keys, [size], gain, bias, 1e-6)[:, None], angles)[:, 0]
        latent = attention.q_a_layernorm(attention.q_a_proj(rows[kept:]))
        queries = linear(latent, weights["wq_b.weight"]).unflatten(1, (-1, size))
        by_head = (self._rotate(queries, angles[kept:]) @ keys.T).relu()
        shares = linear(rows[kept:], weights["weights_proj.weight"])
        chosen = (torch.einsum("th,thk->tk", shares, by_head) + mask[kept:]).topk(kept).indices
        mask[kept:].fill_(-torch.inf).scatter_(1, chosen, 0)
        return mask

    def _rotate(self, heads: Tensor, angles: Tensor) -> Tensor:
        """The first values of each head. Their order afterwards does not matter to a product."""
        count = 2 * angles.shape[-1]
        first = heads[..., :count]
        parts = (first[..., 0::2], first[..., 1::2]) if self.turns_pairs else first.chunk(2, -1)
        turned = torch.complex(*parts) * angles
        return torch.cat([turned.real, turned.imag, heads[..., count:]], dim=-1)


def _reuses_choice(config: dict[str, Any], layer: int) -> bool:
    """After the first few layers, only one in every so many picks keys. The MTP layer does."""
    if layer == config["num_hidden_layers"]:
        return False
    if pattern := config.get("index_topk_pattern"):
        return layer < len(pattern) and pattern[layer] == "S"
    first, period = config.get("index_skip_topk_offset", 2), config.get("index_topk_freq") or 1
    return layer >= first and (layer - first) % period != period - 1


def _indexer_weights(folder: Path) -> dict[str, Tensor]:
    if read_description(folder):
        weights = QuantisedCheckpoint(folder).float_weights()
    else:
        weights = {
            name: w.read() for name, w in read_tensors(folder).items() if ".indexer." in name
        }
    return {name: weight.float() for name, weight in weights.items() if ".indexer." in name}


REFERENCE = DenseSparseMtp
