"""DeepSeek-V3.2 and GLM-5. Each is DeepSeek-V3, with a mask from an indexer in each layer."""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3Attention

from ascend_spec.checkpoint.files import read_config, read_tensors
from ascend_spec.checkpoint.quantised import read_description
from ascend_spec.reference.deepseek_mtp import DenseDeepseekMtp
from ascend_spec.reference.quantised import QuantisedCheckpoint

_AS_V3 = {"model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLM"]}


class DenseSparseMtp(DenseDeepseekMtp):
    def __init__(self, target: str | Path, draft: str | Path) -> None:
        config = read_config(Path(draft))
        if any(config.get(key) for key in ("index_topk_pattern", "index_topk_freq")):
            raise ValueError("it takes no layer that reuses another's choice of keys")
        with TemporaryDirectory() as renamed:  # transformers has no class for V3.2
            for file in Path(draft).resolve().iterdir():
                if file.name != "config.json":
                    Path(renamed, file.name).symlink_to(file)
            Path(renamed, "config.json").write_text(json.dumps(config | _AS_V3))
            super().__init__(renamed, renamed)
        self.kept_keys = config["index_topk"]
        self.turns_pairs = config.get("indexer_rope_interleave", False)
        stored = _indexer_weights(Path(draft))
        for index, layer in enumerate([*self.target.model.layers, *self.body.layers]):
            prefix = f"model.layers.{index}.self_attn.indexer."
            own = {name.removeprefix(prefix): w for name, w in stored.items() if prefix in name}
            layer.self_attn.register_forward_pre_hook(partial(self._mask, own), with_kwargs=True)

    def _mask(
        self, weights: dict[str, Tensor], attention: DeepseekV3Attention, args: tuple, kwargs: dict
    ) -> tuple[tuple, dict]:
        """Only rows with more keys than are kept have a choice."""
        rows, kept = kwargs["hidden_states"][0], self.kept_keys
        if len(rows) <= kept:
            return args, kwargs
        cos, sin = (x[0, :, None].chunk(2, -1)[0] for x in kwargs["position_embeddings"])
        angles, keys = torch.complex(cos, sin), linear(rows, weights["wk.weight"])
        size, gain, bias = keys.shape[-1], weights["k_norm.weight"], weights["k_norm.bias"]
        keys = self._rotate(layer_norm(keys, [size], gain, bias, 1e-6)[:, None], angles)[:, 0]
        latent = attention.q_a_layernorm(attention.q_a_proj(rows[kept:]))
        queries = linear(latent, weights["wq_b.weight"]).unflatten(1, (-1, size))
        by_head = (self._rotate(queries, angles[kept:]) @ keys.T).relu()
        shares = linear(rows[kept:], weights["weights_proj.weight"])
        mask = torch.full((len(rows), len(rows)), -torch.inf).triu(1)
        chosen = (torch.einsum("th,thk->tk", shares, by_head) + mask[kept:]).topk(kept).indices
        mask[kept:].fill_(-torch.inf).scatter_(1, chosen, 0)
        return args, kwargs | {"attention_mask": mask[None, None]}

    def _rotate(self, heads: Tensor, angles: Tensor) -> Tensor:
        """The first values of each head. Their order afterwards does not matter to a product."""
        count = 2 * angles.shape[-1]
        first = heads[..., :count]
        parts = (first[..., 0::2], first[..., 1::2]) if self.turns_pairs else first.chunk(2, -1)
        turned = torch.complex(*parts) * angles
        return torch.cat([turned.real, turned.imag, heads[..., count:]], dim=-1)


def _indexer_weights(folder: Path) -> dict[str, Tensor]:
    if read_description(folder):
        weights = QuantisedCheckpoint(folder).float_weights()
    else:
        weights = {
            name: w.read() for name, w in read_tensors(folder).items() if ".indexer." in name
        }
    return {name: weight.float() for name, weight in weights.items() if ".indexer." in name}


REFERENCE = DenseSparseMtp
