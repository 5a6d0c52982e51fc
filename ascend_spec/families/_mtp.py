"""What all multi-token prediction (MTP) layers share. They lie in the target's own checkpoint."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.families._base import Family

if TYPE_CHECKING:
    from transformers import PretrainedConfig


class Mtp(Family):
    method = "mtp"
    reads_weights = False

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        if (layers := pair.config.get("num_nextn_predict_layers", 1)) != 1:
            yield Finding(
                "fatal", "support", f"ascend-spec runs one MTP layer, and this model has {layers}."
            )

    @classmethod
    def complete_config(cls, config: "PretrainedConfig", stored: DraftConfig, context: int) -> None:
        """The layer was trained with the target, and must read its config as the target does."""
