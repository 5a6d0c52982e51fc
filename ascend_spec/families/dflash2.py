"""DFlash2. Short convolutions surround each sublayer, and a selector chains the rows' guesses."""

from ascend_spec.checkpoint.blocks import BlockConfig
from ascend_spec.checkpoint.tensors import Shapes
from ascend_spec.families._block import Block


class DFlash2(Block):
    method = "dflash"
    architectures = ("DFlash2DraftModel",)
    own_sizes = ("conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k")

    @classmethod
    def shapes(cls, own: BlockConfig) -> Shapes:
        rank, config = own.get("selector_rank"), own.config
        codebook = (config.get("vocab_size"), rank)
        return super().shapes(own) | {
            "candidate_selector.predecessor_codebook": codebook,
            "candidate_selector.successor_codebook": codebook,
            "candidate_selector.hidden_projection.weight": (rank, config.get("hidden_size")),
        }

    @classmethod
    def layer_shapes(cls, own: BlockConfig) -> Shapes:
        width, taps = own.config.get("hidden_size"), own.get("conv_kernel_size")
        shapes, groups = super().layer_shapes(own), width // own.get("conv_group_size")
        for name in ("attention_conv", "mlp_conv"):
            shapes[f"{name}.base_kernel"] = (2, taps, width)
            shapes[f"{name}.kernel_projection.weight"] = (2 * taps * groups, width)
        return shapes


FAMILY = DFlash2
