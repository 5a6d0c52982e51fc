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
        """One state serves both the head and the next position."""
        with AssignByMaskedFill():
            state = self.model(ids, rotary, states)
        return state, state


FAMILY = MimoMtp
