"""MiMo's multi-token prediction (MTP) layer, which lies in the target's own checkpoint."""

from torch import Tensor

from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.families._mtp import AssignByMaskedFill, Mtp


class MimoMtp(Mtp):
    architectures = ("MiMoForCausalLM", "MiMoMTPModel")

    @classmethod
    def tensor_prefix(cls, config: DraftConfig) -> str:
        return "mtp_layers.0."

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        with AssignByMaskedFill():
            return super().forward(ids, rotary, states)


FAMILY = MimoMtp
