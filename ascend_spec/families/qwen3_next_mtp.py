"""The MTP layer of Qwen3-Next and Qwen3.5. It has full attention, and so no recurrent state."""

from collections.abc import Iterator

from torch import Tensor

from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.families._mtp import Mtp


class Qwen3NextMtp(Mtp):
    architectures = (
        *("Qwen3NextForCausalLM", "Qwen3NextMTP"),
        *("Qwen3_5ForConditionalGeneration", "Qwen3_5MTP"),
        *("Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeMTP"),
    )

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        yield from super().findings(pair)
        if (layers := pair.config.get("mtp_num_hidden_layers", 1)) != 1:
            yield Finding(
                "fatal", "support", f"ascend-spec runs one MTP layer, and this model has {layers}."
            )

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """One normed state serves both the head and the next position."""
        state = self.model(ids, rotary, states)
        return state, state


FAMILY = Qwen3NextMtp
