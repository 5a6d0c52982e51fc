"""What a family supplies. The defaults are those of the plainest draft."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from ascend_spec.checkpoint.formats import DraftConfig, rotary_is_extensible, rotary_kind
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.core.choice import Likeliest
from ascend_spec.core.seams import Position, TokenChoice

if TYPE_CHECKING:
    from transformers import PretrainedConfig, PreTrainedModel


class Family:
    """The class describes checkpoints. An instance is the core's `DraftModel` for a loaded one."""

    method: ClassVar[str]  # in --speculative-config
    architectures: ClassVar[tuple[str, ...]]  # in the draft's config.json
    reads_weights: ClassVar[bool] = True  # whether `findings` looks at tensors

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        """What is wrong with a checkpoint, beyond the rules of checkpoint/rules.py."""
        yield from ()

    @classmethod
    def complete_config(cls, config: "PretrainedConfig", stored: DraftConfig, context: int) -> None:
        """Corrects `config`, just before vLLM builds the model from it."""
        if not stored.slides:
            config.sliding_window = config.layer_types = None
        if rotary_is_extensible(stored.rotary):  # the draft is run at the target's positions
            config.max_position_embeddings = max(config.max_position_embeddings, context)
        if rotary_kind(stored.rotary) == "yarn":
            config.rope_parameters = _yarn_as_trained(config.rope_parameters, stored)

    def __init__(self, model: "PreTrainedModel") -> None:
        """`model` is vLLM's own, with its weights loaded."""
        self.model = model

    @property
    def state_width(self) -> int:
        """Of the states that the target hands over."""
        return self.model.config.hidden_size

    def token_choice(self) -> TokenChoice:
        return Likeliest()

    def first_states(self, target_states: Tensor) -> Tensor:
        return target_states

    def rotary_positions(self, position: Position) -> Tensor:
        return position.views.positions

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        return self.model(ids, rotary, states)

    def logits(self, states: Tensor) -> Tensor:
        return self.model.compute_logits(states)


def _yarn_as_trained(parameters: dict[str, object], stored: DraftConfig) -> dict[str, object]:
    """Drafts are trained with transformers. vllm-ascend has another default for `truncate`, and
    vLLM other names for the gain of attention."""
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    own = {"truncate": True, **parameters}
    if {"attention_factor", "mscale"} & parameters.keys():
        _, gain = ROPE_INIT_FUNCTIONS["yarn"](LlamaConfig(**stored.values))
        own |= {"attn_factor": gain, "apply_yarn_scaling": False}
    return own
