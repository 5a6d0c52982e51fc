"""A block draft's own settings, wherever its trainer has put them."""

from dataclasses import dataclass
from typing import Any

from ascend_spec.checkpoint.formats import DraftConfig


@dataclass(frozen=True)
class BlockConfig:
    config: DraftConfig
    method: str

    def get(self, key: str, default: Any = None) -> Any:
        """z-lab nests its keys. DeepSeek and speculators have theirs at the top."""
        places = (self.config.get("dflash_config", {}), self.config.stored)
        return next((own[key] for own in places if own.get(key) is not None), default)

    @property
    def format(self) -> str:
        if self.config.is_speculators:
            return "speculators"
        return "z-lab" if "dflash_config" in self.config.stored else "DeepSeek"

    @property
    def target_layers(self) -> Any:
        """Those whose *inputs* the draft reads. Only speculators counts them so itself."""
        if self.config.is_speculators:
            return self.get("aux_hidden_state_layer_ids")
        if given := self.config.given_layer_ids:
            return given
        ids = self.get("target_layer_ids")
        return [at + 1 if type(at) is int else at for at in ids] if isinstance(ids, list) else ids

    @property
    def samples_from_anchor(self) -> bool:
        """Whether each row guesses the next token, and not its own."""
        usual = self.method == "dspark" and not self.config.is_speculators
        return bool(self.get("sample_from_anchor", usual))

    def rows(self, drafts: int) -> int:
        return drafts + (not self.samples_from_anchor)

    def window(self, layer: int) -> int | None:
        kinds = self.config.get("layer_types", ())
        slides = self._is_listed_as_sliding(layer) if "sliding_attention" in kinds else None
        if not (self.get("use_swa") if slides is None else slides):
            return None
        return self.get("swa_window_size", self.config.get("sliding_window"))

    def is_causal(self, layer: int) -> bool:
        if (given := self.config.get("is_causal")) is not None:
            return given
        if self.config.is_speculators and self.method == "dflash":
            return not self.get("sliding_window_non_causal", True)
        return self.get("causal", self._is_listed_as_sliding(layer))

    def _is_listed_as_sliding(self, layer: int) -> bool:
        return self.config.get("layer_types", [])[layer : layer + 1] == ["sliding_attention"]
