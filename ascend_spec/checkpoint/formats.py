"""A draft's config as vLLM 0.23 reads it, in each of the four formats that trainers write."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# vLLM's model honours these, but its reader of speculators configs does not pass them on.
KEYS_THE_HOST_DROPS = {"norm_output", "fc_norm"}
_KEYS_THE_HOST_PASSES = {
    "draft_vocab_size",
    "target_hidden_size",
    "norm_before_residual",
    "norm_before_fc",
    "eagle_aux_hidden_state_layer_ids",
}
_KEYS_WITHOUT_EFFECT = {
    "architectures",
    "auto_map",
    "dtype",
    "embed_requires_grad",
    "has_no_defaults_at_init",
    "model_type",
    "tie_word_embeddings",
    "torch_dtype",
    "transformer_layer_config",
    "transformers_version",
}
_LAYER_IDS = "eagle_aux_hidden_state_layer_ids"


def rotary_is_extensible(parameters: Mapping[str, Any] | None) -> bool:
    """Whether the frequencies are the same however long the table is."""
    parameters = parameters or {}
    return parameters.get("rope_type", parameters.get("type", "default")) in ("default", "llama3")


@dataclass(frozen=True)
class Target:
    hidden_size: int
    vocab_size: int
    num_hidden_layers: int
    context: int


class DraftConfig:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored, self.values = stored, dict(stored)
        if self.is_speculators:
            passed = _KEYS_THE_HOST_PASSES | KEYS_THE_HOST_DROPS  # the plugin restores the latter
            self.values = {"norm_before_residual": True, **stored["transformer_layer_config"]}
            self.values |= {key: stored[key] for key in passed if stored.get(key) is not None}
            self.values["architectures"] = ["Eagle3LlamaForCausalLM"]
        self.eagle_config = self.values.get("eagle_config") or {}

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.values.get(key) is None else self.values[key]

    @property
    def is_speculators(self) -> bool:
        return isinstance(self.stored.get("transformer_layer_config"), dict)

    @property
    def format(self) -> str:
        if self.is_speculators:
            return "speculators"
        if "target_model_type" in self.stored:
            return "AngelSlim"
        return "SpecForge" if "LlamaForCausalLMEagle3" in self.get("architectures", ()) else "EAGLE"

    @property
    def unread_keys(self) -> list[str]:
        """Of a speculators config: those that are set, and that nothing reads."""
        known = _KEYS_THE_HOST_PASSES | KEYS_THE_HOST_DROPS | _KEYS_WITHOUT_EFFECT
        own = [key for key in self.stored if not key.startswith(("speculators_", "_"))]
        return [key for key in own if self.is_speculators and key not in known and self.stored[key]]

    @property
    def given_layer_ids(self) -> list[int] | None:
        return self.get(_LAYER_IDS) or self.eagle_config.get(_LAYER_IDS)

    def layer_ids(self, target: Target) -> list[int]:
        """The target layers whose inputs the draft is given."""
        depth = target.num_hidden_layers
        return self.given_layer_ids or [2, depth // 2, depth - 3]

    @property
    def draft_vocab_size(self) -> int:
        return self.get("draft_vocab_size", self.get("vocab_size"))

    @property
    def rotary(self) -> Mapping[str, Any] | None:
        return self.get("rope_parameters", self.get("rope_scaling"))

    def tensor_shapes(self, target: Target) -> dict[str, tuple[int, ...]]:
        """What vLLM's EAGLE3 model must be given. Embeddings and d2t are optional."""
        width = self.get("hidden_size")
        shapes = {"norm.weight": (width,), "lm_head.weight": (self.draft_vocab_size, width)}
        for index in range(self.get("num_hidden_layers")):
            layer = self._layer_shapes(2 * width if index == 0 else width)
            shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
        if self.eagle_config.get("use_aux_hidden_state", True):
            states, each = len(self.layer_ids(target)), self.get("target_hidden_size", width)
            shapes["fc.weight"] = (width, states * each)
            if self.eagle_config.get("norm_before_fc", self.get("norm_before_fc")):
                shapes["input_norm.weight"] = (states * each,)
            if self.get("fc_norm"):
                shapes |= {f"fc_norm.{index}.weight": (each,) for index in range(states)}
        return shapes

    def _layer_shapes(self, inputs: int) -> dict[str, tuple[int, ...]]:
        width, inner = self.get("hidden_size"), self.get("intermediate_size")
        heads = self.get("num_attention_heads")
        size = self.get("head_dim", width // heads)
        keys = self.get("num_key_value_heads", heads) * size
        matrices = {
            "self_attn.q_proj": (heads * size, inputs),
            "self_attn.k_proj": (keys, inputs),
            "self_attn.v_proj": (keys, inputs),
            "self_attn.o_proj": (width, heads * size),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }
        shapes: dict[str, tuple[int, ...]] = {}
        for name, shape in matrices.items():
            shapes[f"{name}.weight"] = shape
            if self.get("mlp_bias" if name.startswith("mlp") else "attention_bias"):
                shapes[f"{name}.bias"] = shape[:1]
        norms = ("input_layernorm", "hidden_norm", "post_attention_layernorm")
        return shapes | {f"{norm}.weight": (width,) for norm in norms}
