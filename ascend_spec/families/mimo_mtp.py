"""MiMo's multi-token prediction (MTP) layer, which lies in the target's own checkpoint."""

from torch import Tensor

from ascend_spec.families._mtp import AssignByMaskedFill, Mtp


class MimoMtp(Mtp):
    architectures = ("MiMoForCausalLM", "MiMoMTPModel")

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """One state serves both the head and the next position."""
        with AssignByMaskedFill():
            state = self.model(ids, rotary, states)
        return state, state


FAMILY = MimoMtp
