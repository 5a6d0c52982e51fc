"""What a family supplies. The defaults are those of the plainest draft."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rotary import (
    rotary_is_extensible,
    rotary_kind,
    yarn_as_trained,
    yarn_reaching,
)
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.core.choice import Likeliest
from ascend_spec.core.seams import Position, TokenChoice

if TYPE_CHECKING:
    from transformers import PretrainedConfig, PreTrainedModel


class Family:
    """The class describes checkpoints. An instance is the core's `DraftModel` for a loaded one."""

    method: ClassVar[str]  # in --speculative-config
    architectures: ClassVar[tuple[str, ...]]  # in the draft's config.json
    # Whether it is a layer of the target, with the target's config. `findings` then gets the names
    # of the tensors, and not the tensors.
    is_part_of_target: ClassVar[bool] = False
    has_latents: ClassVar[bool] = False
    drafts_blocks: ClassVar[bool] = False  # all its guesses in one pass, which the host's loop runs
    sizes: ClassVar[tuple[str, ...]] = (  # the keys that its config must have
        *("hidden_size", "intermediate_size", "num_attention_heads"),
        *("num_hidden_layers", "vocab_size"),
    )

    @classmethod
    def unknown_parts(cls, pair: Pair) -> Iterator[str]:
        """What leaves a checkpoint of this family to the host's loop."""
        yield from ()

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        """What is wrong with a checkpoint, beyond the rules of checkpoint/rules.py."""
        yield from ()

    @classmethod
    def complete_config(cls, config: "PretrainedConfig", stored: DraftConfig, context: int) -> None:
        """Corrects `config`, just before vLLM builds the model from it."""
        if not (stored.slides or cls.drafts_blocks):
            config.sliding_window = config.layer_types = None
        # The draft is run at the target's positions.
        if rotary_kind(stored.rotary) == "yarn":
            trained = yarn_as_trained(config.rope_parameters, cls.has_latents)
            config.rope_parameters = yarn_reaching(trained, context)
        elif rotary_is_extensible(stored.rotary):
            config.max_position_embeddings = max(config.max_position_embeddings, context)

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
        """A model that gives one state uses it both for the head and for the next position."""
        output = self.model(ids, rotary, states)
        return output if isinstance(output, tuple) else (output, output)

    def logits(self, states: Tensor) -> Tensor:
        return self.model.compute_logits(states)
