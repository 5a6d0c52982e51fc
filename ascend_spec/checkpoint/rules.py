"""The traps of EAGLE3 checkpoints under vLLM 0.23. Each finding says what to change."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from ascend_spec.checkpoint.files import Stored, UnreadableCheckpoint, read_config, read_tensors
from ascend_spec.checkpoint.formats import (
    KEYS_THE_HOST_DROPS,
    DraftConfig,
    Target,
    rotary_is_extensible,
)

_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
_ARCHITECTURES = {"LlamaForCausalLM", "LlamaForCausalLMEagle3", "Eagle3LlamaForCausalLM"}
_OPTIONAL_TENSORS = ("d2t", "t2d", "embed_tokens.weight", "mask_hidden")
_VOCABULARY_PADDING = 512  # sizes of one tokenizer differ by less
_ALL = slice(None)


@dataclass(frozen=True)
class Finding:
    """`fatal` stops the launch, `warning` may cost acceptance, and the plugin sees to `handled`."""

    level: Literal["fatal", "warning", "handled"]
    rule: str
    message: str


@dataclass(frozen=True)
class Pair:
    target: Target
    config: DraftConfig
    tensors: dict[str, Stored]
    target_embedding: Stored | None = None  # if the target's weights are at hand

    @classmethod
    def read(cls, target: Target, draft: Path, target_embedding: Stored | None = None) -> "Pair":
        config, tensors = DraftConfig(read_config(draft)), read_tensors(draft)
        if not tensors:
            raise UnreadableCheckpoint(f"{draft} has no .safetensors or pytorch_model.bin file")
        return cls(target, config, tensors, target_embedding)


def findings(pair: Pair, method: str = "eagle3") -> list[Finding]:
    if (wrong := list(_method(pair, method))) or method != "eagle3":
        return wrong
    if wrong := list(_sizes(pair)):
        return wrong
    rules = (_architecture, _widths, _vocabulary, _layer_ids, _tensors, _d2t, _rotary, _keys)
    return [finding for rule in (*rules, _embedding) for finding in rule(pair)]


def _method(pair: Pair, method: str) -> Iterator[Finding]:
    is_eagle3 = "layers.0.hidden_norm.weight" in pair.tensors
    fc = pair.tensors.get("fc.weight")
    if method == "eagle" and is_eagle3:
        yield Finding("fatal", "method", 'This is an EAGLE3 draft: use "method": "eagle3".')
    if method == "eagle3" and not is_eagle3 and fc and fc.shape[-1] == 2 * fc.shape[0]:
        yield Finding("fatal", "method", 'This is a first-version EAGLE: use "method": "eagle".')


def _sizes(pair: Pair) -> Iterator[Finding]:
    config = pair.config
    optional = ("draft_vocab_size", "head_dim", "num_key_value_heads", "target_hidden_size")
    given = [key for key in (*optional, "max_position_embeddings") if config.get(key) is not None]
    for key in (*_SIZES, "vocab_size", *given):
        if type(value := config.get(key)) is not int or value < 1:
            yield Finding("fatal", "config", f"Set {key} to a positive integer. It is {value!r}.")
    ids = config.given_layer_ids or []
    if not isinstance(ids, list) or any(type(index) is not int for index in ids):
        yield Finding("fatal", "layers", f"The target layers must be a list of integers: {ids!r}.")


def _architecture(pair: Pair) -> Iterator[Finding]:
    names = pair.config.get("architectures", [])
    if not _ARCHITECTURES.intersection(names):
        yield Finding(
            "fatal",
            "architecture",
            f"The architecture is {names}. If the layer is Llama's, write LlamaForCausalLMEagle3.",
        )


def _widths(pair: Pair) -> Iterator[Finding]:
    own, wanted = pair.config.get("hidden_size"), pair.target.hidden_size
    if (expected := pair.config.get("target_hidden_size", own)) != wanted:
        yield Finding(
            "fatal",
            "width",
            f"The draft expects target states of width {expected}, but they have {wanted}. If it "
            f"was trained for this target, set target_hidden_size to {wanted}.",
        )
    if own != wanted and "embed_tokens.weight" not in pair.tensors:
        yield Finding(
            "fatal",
            "width",
            f"A draft of width {own} cannot share embeddings of width {wanted}: export its own.",
        )


def _vocabulary(pair: Pair) -> Iterator[Finding]:
    own, wanted = pair.config.get("vocab_size"), pair.target.vocab_size
    too_few_rows = own < wanted and "embed_tokens.weight" in pair.tensors
    if too_few_rows or abs(own - wanted) > _VOCABULARY_PADDING:
        yield Finding(
            "fatal",
            "vocabulary",
            f"vocab_size is {own}, and the target's {wanted}: use a draft trained for this target.",
        )


def _layer_ids(pair: Pair) -> Iterator[Finding]:
    ids, depth = pair.config.layer_ids(pair.target), pair.target.num_hidden_layers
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
    elif ids == [1, depth // 2 - 1, depth - 4] and pair.config.eagle_config.get(key) == ids:
        yield Finding(
            "warning",
            "layers",
            f"{ids} are SpecForge's ids, of layers' outputs. vLLM takes layers' inputs: write "
            f"{[index + 1 for index in ids]}.",
        )


def _tensors(pair: Pair) -> Iterator[Finding]:
    config, stored = pair.config, pair.tensors
    if config.get("quantization_config"):  # its tensors have names and shapes of their own
        return
    layers = len({name.split(".")[1] for name in stored if name.startswith("layers.")})
    if layers != (declared := config.get("num_hidden_layers")):
        yield Finding(
            "fatal",
            "tensors",
            f"num_hidden_layers is {declared}, but the weights have {layers}: match them.",
        )
        return
    expected = config.tensor_shapes(pair.target)
    for name in sorted(expected.keys() - stored.keys()):
        why = "vLLM would draft with an empty head" if "lm_head" in name else "the model needs it"
        yield Finding("fatal", "tensors", f"{name} is missing, and {why}: export it.")
    unknown = [n for n in stored if n not in (*expected, *_OPTIONAL_TENSORS) and "rotary" not in n]
    if unknown:
        style = " Its layer is Qwen3's: use a Llama-style draft." * ("k_norm" in str(unknown))
        yield Finding("fatal", "tensors", f"vLLM has no place for {unknown}.{style}")
    expected["embed_tokens.weight"] = (config.get("vocab_size"), config.get("hidden_size"))
    for name in sorted(expected.keys() & stored.keys()):
        if stored[name].shape != expected[name]:
            yield Finding(
                "fatal",
                "tensors",
                f"{name} is {stored[name].shape}, but the config makes it {expected[name]}: "
                "correct the config.",
            )


def _d2t(pair: Pair) -> Iterator[Finding]:
    size, limit = pair.config.draft_vocab_size, pair.target.vocab_size
    d2t, t2d = pair.tensors.get("d2t"), pair.tensors.get("t2d")
    if d2t is None:
        if size < pair.config.get("vocab_size"):
            yield Finding(
                "fatal",
                "d2t",
                f"d2t is missing, so {size} draft ids would pass for the target's: export it.",
            )
        return
    if d2t.shape != (size,) or (offsets := d2t.read(_ALL)).is_floating_point():
        yield Finding("fatal", "d2t", f"d2t must be {size} integers: export it as int64.")
        return
    ids = offsets.long() + torch.arange(size)
    if ids.min() < 0 or ids.max() >= limit or len(ids.unique()) < size:
        yield Finding(
            "fatal",
            "d2t",
            f"d2t gives {len(ids.unique())} distinct ids from {int(ids.min())} to "
            f"{int(ids.max())}, not {size} below {limit}. It must hold offsets: target id minus "
            "draft id.",
        )
    elif t2d and t2d.read(_ALL).nonzero().flatten().tolist() != sorted(ids.tolist()):
        yield Finding("warning", "d2t", "d2t and t2d name different tokens: export both again.")


def _rotary(pair: Pair) -> Iterator[Finding]:
    table, context = pair.config.get("max_position_embeddings", 2048), pair.target.context
    short = f"The rotary table has {table} positions, and the context {context}"
    if table < context and rotary_is_extensible(pair.config.rotary):
        yield Finding("handled", "rotary", f"{short}. The plugin enlarges it.")
    elif table < context:
        yield Finding("fatal", "rotary", f"{short}. It is scaled: pass --max-model-len {table}.")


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
    own, theirs = pair.tensors.get("embed_tokens.weight"), pair.target_embedding
    if own and theirs and own.shape == theirs.shape:
        rows, their_rows = (stored.read(slice(256)).float() for stored in (own, theirs))
        if torch.cosine_similarity(rows, their_rows).mean() < 0.2:
            yield Finding(
                "warning",
                "embedding",
                "embed_tokens bears no likeness to the target's, and may be random. Unless it was "
                "trained, remove it: the target's is then shared.",
            )
