"""EAGLE3. It starts from three of the target's layers, and has a vocabulary of its own."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from ascend_spec.checkpoint import tensors
from ascend_spec.checkpoint.formats import KEYS_THE_HOST_DROPS, DraftConfig
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.checkpoint.target import Target
from ascend_spec.core.choice import Likeliest
from ascend_spec.core.seams import TokenChoice
from ascend_spec.families._base import Family

if TYPE_CHECKING:
    from transformers import PretrainedConfig

_OPTIONAL_TENSORS = ("d2t", "t2d", "embed_tokens.weight", "mask_hidden", "fc.weight")


class Eagle3(Family):
    method = "eagle3"
    architectures: ClassVar[
        tuple[str, ...]
    ] = (  # vLLM builds one Llama-style model for all of these
        "LlamaForCausalLMEagle3",
        "Eagle3LlamaForCausalLM",
        "LlamaForCausalLM",
        "Eagle3MiniMaxM2ForCausalLM",
        "Eagle3Qwen2_5vlForCausalLM",
        "Eagle3Qwen3vlForCausalLM",
    )

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        if unreadable := list(_is_eagle3(pair)):
            yield from unreadable
            return
        sizes = (tensors.widths, tensors.vocabulary, partial(_tensors, cls))
        with_weights = (*sizes, tensors.draft_ids, _embedding) if pair.tensors else ()
        for rule in (_layer_ids, *with_weights, _keys):
            yield from rule(pair)

    @classmethod
    def attention_shapes(cls, config: DraftConfig, inputs: int) -> dict[str, tuple[int, ...]]:
        return tensors.attention_shapes(config, inputs)

    @classmethod
    def complete_config(cls, config: "PretrainedConfig", stored: DraftConfig, context: int) -> None:
        super().complete_config(config, stored, context)
        for key in stored.stored.keys() & KEYS_THE_HOST_DROPS if stored.is_speculators else ():
            setattr(config, key, stored.stored[key])
        if layer_ids := getattr(config, "eagle_aux_hidden_state_layer_ids", None):
            config.num_aux_hidden_states = len(layer_ids)  # else vLLM sizes fc for three

    @property
    def state_width(self) -> int:
        body = self.model.model
        return body.fc_input_size if body.use_aux_hidden_state else super().state_width

    def token_choice(self) -> TokenChoice:
        return Likeliest(offsets=self.model.draft_id_to_target_id)

    def first_states(self, target_states: Tensor) -> Tensor:
        return self.model.combine_hidden_states(target_states)

    def logits(self, states: Tensor) -> Tensor:
        # Not compute_logits, which scatters them over the target's whole vocabulary.
        return self.model.logits_processor(self.model.lm_head, states)


FAMILY = Eagle3


# The traps of its checkpoints.


def _is_eagle3(pair: Pair) -> Iterator[Finding]:
    fc, ids = pair.tensors.get("fc.weight"), pair.config.given_layer_ids or []
    if "layers.0.hidden_norm.weight" not in pair.tensors and fc and fc.shape[-1] == 2 * fc.shape[0]:
        yield Finding("fatal", "method", 'This is a first-version EAGLE: use "method": "eagle".')
    if not isinstance(ids, list) or any(type(index) is not int for index in ids):
        yield Finding("fatal", "layers", f"The target layers must be a list of integers: {ids!r}.")


def _layer_ids(pair: Pair) -> Iterator[Finding]:
    if not pair.config.takes_layers:
        return
    depth = pair.target.num_hidden_layers
    ids = pair.config.layer_ids(depth)
    key = "eagle_aux_hidden_state_layer_ids"
    if len(set(ids)) < len(ids) or not all(0 <= index <= depth for index in ids):
        yield Finding(
            "fatal",
            "layers",
            f"The target layers are {ids}: set {key} to distinct ones in 0-{depth}.",
        )
    elif ids != sorted(ids) and pair.config.given_layer_ids:
        yield Finding(
            "warning",
            "layers",
            f"vLLM gives the target layers in rising order, not as {ids}: reorder fc's columns.",
        )
    elif ids == [1, depth // 2 - 1, depth - 4] == pair.config.eagle_config.get(key) and (
        # NVIDIA's drafts, such as those for gpt-oss, are served with their ids as written.
        pair.config.format != "ModelOpt" and pair.target.model_type != "gpt_oss"
    ):
        yield Finding(
            "warning",
            "layers",
            f"{ids} are SpecForge's ids, of layers' outputs. vLLM takes layers' inputs: write "
            f"{[index + 1 for index in ids]}.",
        )


def _tensors(family: type[Eagle3], pair: Pair) -> Iterator[Finding]:
    config, stored = pair.config, pair.tensors
    if config.get("quantization_config"):  # its tensors have names and shapes of their own
        return
    expected = _tensor_shapes(family, config, pair.target)
    yield from (found := list(tensors.are_as(pair, expected)))
    unknown = [n for n in stored if n not in (*expected, *_OPTIONAL_TENSORS) and "rotary" not in n]
    if unknown and not any("num_hidden_layers" in each.message for each in found):
        style = " Its layer is Qwen3's: use a Llama-style draft." * ("k_norm" in str(unknown))
        yield Finding("fatal", "tensors", f"vLLM has no place for {unknown}.{style}")


def _keys(pair: Pair) -> Iterator[Finding]:
    config, stored = pair.config, pair.config.stored
    for key in config.unread_keys:
        yield Finding("warning", "keys", f"vLLM drops {key}: use a draft that does not need it.")
    for key in sorted(KEYS_THE_HOST_DROPS if config.is_speculators else ()):
        if stored.get(key):
            yield Finding("handled", "keys", f"vLLM drops {key}. The plugin honours it.")
    if config.is_speculators and "norm_before_residual" not in stored:
        yield Finding(
            "warning",
            "keys",
            "norm_before_residual is absent. vLLM assumes true, and the trainer false: write it.",
        )
    if config.format == "SpecForge" and stored.get("norm_output"):
        yield Finding(
            "warning",
            "keys",
            "In SpecForge, norm_output normalises before the head. In vLLM it also feeds that "
            "state to the next position: remove the key, unless the draft was trained so.",
        )


def _embedding(pair: Pair) -> Iterator[Finding]:
    """A launch gives no target embedding, so torch computes this only for `check`."""
    own, theirs = pair.tensors.get("embed_tokens.weight"), pair.target.embedding
    if own and theirs and own.shape == theirs.shape:
        rows, their_rows = (stored.read()[:256].float() for stored in (own, theirs))
        if torch.cosine_similarity(rows, their_rows).mean() < 0.2:
            yield Finding(
                "warning",
                "embedding",
                "embed_tokens bears no likeness to the target's, and may be random. Unless it was "
                "trained, remove it: the target's is then shared.",
            )


def _tensor_shapes(
    family: type[Eagle3], config: DraftConfig, target: Target
) -> dict[str, tuple[int, ...]]:
    """What vLLM's EAGLE3 model must be given. Embeddings and d2t are optional."""
    width = config.get("hidden_size")
    shapes = {"norm.weight": (width,), "lm_head.weight": (config.draft_vocab_size, width)}
    for index in range(config.get("num_hidden_layers")):
        attention = family.attention_shapes(config, 2 * width if index == 0 else width)
        layer = tensors.layer_shapes(config, attention) | {"hidden_norm.weight": (width,)}
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    if config.takes_layers:
        states, each = (
            len(config.layer_ids(target.num_hidden_layers)),
            config.get("target_hidden_size", width),
        )
        shapes["fc.weight"] = (width, states * each)
        if config.eagle_config.get("norm_before_fc", config.get("norm_before_fc")):
            shapes["input_norm.weight"] = (states * each,)
        if config.get("fc_norm"):
            shapes |= {f"fc_norm.{index}.weight": (each,) for index in range(states)}
    return shapes
