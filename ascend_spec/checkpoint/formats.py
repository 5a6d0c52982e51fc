"""A draft's config as vLLM reads it, in each of the formats that trainers write."""

from collections.abc import Mapping
from typing import Any

from ascend_spec.checkpoint.rotary import rotary_kind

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
_SPECULATORS = {
    "eagle3": "Eagle3LlamaForCausalLM",
    "dflash": "DFlashDraftModel",
    "dflash2": "DFlash2DraftModel",
    "dspark": "Qwen3DSparkModel",
}
_OLD_DSPARK = "DSparkDraftModel"


class DraftConfig:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored, self.values = stored, dict(stored)
        if self.is_speculators:
            passed = _KEYS_THE_HOST_PASSES | KEYS_THE_HOST_DROPS  # the plugin restores the latter
            self.values = {"norm_before_residual": True, **stored["transformer_layer_config"]}
            self.values |= {key: stored[key] for key in passed if stored.get(key) is not None}
            self.values["architectures"] = [self._speculators_architecture()]
        elif stored.get("model_type") == "qwen3" and stored.get("architectures") == [_OLD_DSPARK]:
            self.values["architectures"] = [_SPECULATORS["dspark"]]  # as vllm-ascend renames it
        elif isinstance(stored.get("text_config"), dict):  # the MTP layer of a multimodal model
            self.values = stored | stored["text_config"]
            self.values["architectures"] = stored.get("architectures")
        self.eagle_config = self.values.get("eagle_config") or {}

    def _speculators_architecture(self) -> str:
        kind = self.stored.get("speculators_model_type", "eagle3")
        if kind == "eagle3" and self.values.get("model_type") == "qwen3":
            return "Eagle3Qwen3ForCausalLM"
        return _SPECULATORS.get(kind, f"speculators' {kind}")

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
        if "use_last_layernorm" in self.eagle_config:
            return "ModelOpt"  # NVIDIA's
        return "SpecForge" if "LlamaForCausalLMEagle3" in self.get("architectures", ()) else "EAGLE"

    @property
    def unread_keys(self) -> list[str]:
        """Of a speculators config: those that are set, and that nothing reads."""
        known = _KEYS_THE_HOST_PASSES | KEYS_THE_HOST_DROPS | _KEYS_WITHOUT_EFFECT
        own = [key for key in self.stored if not key.startswith(("speculators_", "_"))]
        return [key for key in own if self.is_speculators and key not in known and self.stored[key]]

    @property
    def takes_layers(self) -> bool:
        """Whether an EAGLE3 draft starts from the target's layers, and not from its last states."""
        return self.eagle_config.get("use_aux_hidden_state", True)

    @property
    def given_layer_ids(self) -> list[int] | None:
        return self.get(_LAYER_IDS) or self.eagle_config.get(_LAYER_IDS)

    def layer_ids(self, depth: int) -> list[int]:
        """Of a target with so many layers, those whose inputs the draft is given."""
        return self.given_layer_ids or [2, depth // 2, depth - 3]

    @property
    def head_size(self) -> int:
        return self.get("head_dim") or self.get("hidden_size") // self.get("num_attention_heads")

    @property
    def draft_vocab_size(self) -> int:
        return self.get("draft_vocab_size", self.get("vocab_size"))

    @property
    def rotary(self) -> Mapping[str, Any] | None:
        return self.get("rope_parameters", self.get("rope_scaling"))

    @property
    def rotary_positions(self) -> int:
        """The length of the table that vLLM builds."""
        rotary, length = self.rotary or {}, self.get("max_position_embeddings", 2048)
        if rotary_kind(rotary) == "yarn":
            length = rotary.get("original_max_position_embeddings", length)
        if rotary_kind(rotary) in ("yarn", "linear"):
            return int(length * rotary.get("factor", 1))
        return length

    @property
    def slides(self) -> bool:
        """Trainers copy a Qwen target's window together with the key that switches it off."""
        if "sliding_attention" not in self.get("layer_types", ["sliding_attention"]):
            return False
        on_by_default = self.get("model_type") not in ("qwen2", "qwen3", "mimo")
        return bool(self.get("sliding_window") and self.get("use_sliding_window", on_by_default))
