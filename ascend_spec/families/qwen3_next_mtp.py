"""The MTP layer of Qwen3-Next and Qwen3.5. It has full attention, and so no recurrent state."""

from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.families._mtp import Mtp


class Qwen3NextMtp(Mtp):
    architectures = (
        *("Qwen3NextForCausalLM", "Qwen3NextMTP"),
        *("Qwen3_5ForConditionalGeneration", "Qwen3_5MTP"),
        *("Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeMTP"),
    )
    counted_by = (*Mtp.counted_by, "mtp_num_hidden_layers")

    @classmethod
    def tensor_prefix(cls, config: DraftConfig) -> str:
        return "mtp."


FAMILY = Qwen3NextMtp
