"""The dense DSpark. A Markov head adds to each row's logits what the previous guess suggests."""

from ascend_spec.checkpoint.blocks import BlockConfig
from ascend_spec.checkpoint.tensors import Shapes
from ascend_spec.families._block import Block


class DSpark(Block):
    method = "dspark"
    architectures = ("Qwen3DSparkModel",)
    own_sizes = ("markov_rank",)

    @classmethod
    def shapes(cls, own: BlockConfig) -> Shapes:
        rank, config = own.get("markov_rank"), own.config
        return super().shapes(own) | {
            "markov_head.markov_w1.weight": (config.get("vocab_size"), rank),
            "markov_head.markov_w2.weight": (config.draft_vocab_size, rank),
        }


FAMILY = DSpark
