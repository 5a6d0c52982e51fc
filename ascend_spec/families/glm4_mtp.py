"""The MTP layer of GLM-4.5 to 4.7. It has experts, and in GLM-4.7-Flash MLA too."""

from contextlib import nullcontext

from torch import Tensor

from ascend_spec.families._mtp import AssignByMaskedFill, Mtp


class Glm4Mtp(Mtp):
    architectures = (
        *("Glm4MoeForCausalLM", "Glm4MoeMTPModel"),
        *("Glm4MoeLiteForCausalLM", "Glm4MoeLiteMTPModel"),
    )

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """The next position takes the normed state. vLLM 0.23's model returns only the other."""
        is_flash = self.model.config.model_type.startswith("glm4_moe_lite")
        with AssignByMaskedFill() if is_flash else nullcontext():
            state = self.model(ids, rotary, states)
        if isinstance(state, tuple):
            return state
        (layer,) = self.model.model.layers.values()
        return state, layer.shared_head(state)


FAMILY = Glm4Mtp
