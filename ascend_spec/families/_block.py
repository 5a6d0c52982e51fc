"""What all block drafts share. Each is a small Qwen3, whose keys come from the target's states."""

from collections.abc import Iterator
from typing import ClassVar

from ascend_spec.checkpoint import tensors
from ascend_spec.checkpoint.blocks import BlockConfig
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.checkpoint.tensors import Shapes
from ascend_spec.families._base import Family

# The host honours these. Our rules and references do not know them.
_RARE_KEYS = (
    *("attention_sink_bias", "add_swa_attention_sink_bias", "attention_value_scale"),
    *("dspark_draft_topk", "final_logit_softcapping", "input_embedding_scale", "output_multiplier"),
    *("logit_scale", "quantization_config"),
)


class Block(Family):
    drafts_blocks = True
    own_sizes: ClassVar[tuple[str, ...]] = ()  # keys of its own that must be positive integers

    @classmethod
    def unknown_parts(cls, pair: Pair) -> Iterator[str]:
        own = BlockConfig(pair.config, cls.method)
        yield from (f"a block draft with {key}" for key in _RARE_KEYS if own.get(key))
        if not own.get("use_aux_hidden_state", True) or own.target_layers is None:
            yield "a block draft that names no layers of the target"
        if own.get("markov_head_type", "vanilla") != "vanilla":
            yield f"a block draft with the Markov head {own.get('markov_head_type')!r}"

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        own = BlockConfig(pair.config, cls.method)
        if malformed := [*_settings(own, pair, cls.own_sizes), *_target_layers(own, pair)]:
            yield from malformed
        elif _has_plain_tensors(pair):
            for rule in (tensors.widths, tensors.vocabulary, tensors.draft_ids):
                yield from rule(pair)
            yield from tensors.are_as(pair, cls.shapes(own))

    @classmethod
    def shapes(cls, own: BlockConfig) -> Shapes:
        config, width = own.config, own.config.get("hidden_size")
        states = len(own.target_layers) * config.get("target_hidden_size", width)
        shapes = {"fc.weight": (width, states), "lm_head.weight": (config.draft_vocab_size, width)}
        layers = {
            f"layers.{index}.{name}": shape
            for index in range(config.get("num_hidden_layers"))
            for name, shape in cls.layer_shapes(own).items()
        }
        return {**shapes, **layers, "hidden_norm.weight": (width,), "norm.weight": (width,)}

    @classmethod
    def layer_shapes(cls, own: BlockConfig) -> Shapes:
        config = own.config
        attention = tensors.attention_shapes(config, config.get("hidden_size"))
        norms = {f"self_attn.{name}_norm.weight": (config.head_size,) for name in "qk"}
        return {**tensors.layer_shapes(config, attention), **norms}


def _has_plain_tensors(pair: Pair) -> bool:
    """Quantised ones have shapes of their own, and vLLM renames those of an `encoder`."""
    return bool(pair.tensors) and not any("scale" in n or "encoder." in n for n in pair.tensors)


def _settings(own: BlockConfig, pair: Pair, sizes: tuple[str, ...]) -> Iterator[Finding]:
    for key in sizes:
        if type(value := own.get(key)) is not int or value < 1:
            yield Finding("fatal", "config", f"Set {key} to a positive integer. It is {value!r}.")
    mask, vocabulary = own.get("mask_token_id"), pair.config.get("vocab_size")
    if type(mask) is not int or not 0 <= mask < vocabulary:
        advice = f"Set mask_token_id to the token below {vocabulary} that it was trained with"
        yield Finding("fatal", "config", f"{advice}. It is {mask!r}.")


def _target_layers(own: BlockConfig, pair: Pair) -> Iterator[Finding]:
    ids, depth = own.target_layers, pair.target.num_hidden_layers
    key = "aux_hidden_state_layer_ids" if pair.config.is_speculators else "target_layer_ids"
    if not isinstance(ids, list) or any(type(at) is not int or not 0 <= at <= depth for at in ids):
        found = f"{key} is {own.get(key)!r}, and the target has {depth} layers"
        yield Finding("fatal", "layers", f"{found}: use a draft trained for this target.")
    elif len(set(ids)) < len(ids):
        yield Finding("fatal", "layers", f"{key} names a layer twice: {own.get(key)}.")
