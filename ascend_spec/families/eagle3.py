"""EAGLE3. It starts from three of the target's layers, and has a vocabulary of its own."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor

from ascend_spec.checkpoint.files import Stored
from ascend_spec.checkpoint.formats import KEYS_THE_HOST_DROPS, DraftConfig
from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.checkpoint.target import Target
from ascend_spec.core.choice import Likeliest
from ascend_spec.core.seams import TokenChoice
from ascend_spec.families._base import Family

if TYPE_CHECKING:
    from transformers import PretrainedConfig

_OPTIONAL_TENSORS = ("d2t", "t2d", "embed_tokens.weight", "mask_hidden", "fc.weight")
_VOCABULARY_PADDING = 512  # sizes of one tokenizer differ by less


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
        tensors = partial(_tensors, cls)
        with_weights = (_widths, _vocabulary, tensors, _d2t, _embedding) if pair.tensors else ()
        for rule in (_layer_ids, *with_weights, _keys):
            yield from rule(pair)

    @classmethod
    def attention_shapes(cls, config: DraftConfig, inputs: int) -> dict[str, tuple[int, ...]]:
        """Of the weights under `self_attn`, in a layer whose rows have `inputs` values."""
        width, heads = config.get("hidden_size"), config.get("num_attention_heads")
        size = config.get("head_dim", width // heads)
        keys = config.get("num_key_value_heads", heads) * size
        return {
            "q_proj": (heads * size, inputs),
            "k_proj": (keys, inputs),
            "v_proj": (keys, inputs),
            "o_proj": (width, heads * size),
        }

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
    layers = len({name.split(".")[1] for name in stored if name.startswith("layers.")})
    if layers != (declared := config.get("num_hidden_layers")):
        yield Finding(
            "fatal",
            "tensors",
            f"num_hidden_layers is {declared}, but the weights have {layers}: match them.",
        )
        return
    expected = _tensor_shapes(family, config, pair.target)
    for name in sorted(expected.keys() - stored.keys()):
        if name == "lm_head.weight":
            yield _without_a_head(pair)
        else:
            yield Finding(
                "fatal", "tensors", f"{name} is missing, and the model needs it: export it."
            )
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


def _without_a_head(pair: Pair) -> Finding:
    own = (pair.config.draft_vocab_size, pair.config.get("hidden_size"))
    d2t = pair.tensors.get("d2t")
    if own == (pair.target.vocab_size, pair.target.hidden_size) and not (d2t and _marked(d2t).size):
        return Finding("handled", "head", "There is no lm_head. The plugin uses the target's.")
    return Finding(
        "fatal",
        "tensors",
        "lm_head.weight is missing, and the target's has another vocabulary or width, so vLLM "
        "would draft with an empty head: export it.",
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
    if d2t.shape != (size,) or (offsets := d2t.read()).is_floating_point():
        yield Finding("fatal", "d2t", f"d2t must be {size} integers: export it as int64.")
        return
    ids = offsets.numpy().astype(np.int64) + np.arange(size)
    if ids.min() < 0 or ids.max() >= limit or len(np.unique(ids)) < size:
        yield Finding(
            "fatal",
            "d2t",
            f"d2t gives {len(np.unique(ids))} distinct ids from {int(ids.min())} to "
            f"{int(ids.max())}, not {size} below {limit}. It must hold offsets: target id minus "
            "draft id.",
        )
    elif t2d and not np.array_equal(_marked(t2d), np.sort(ids)):
        yield Finding("warning", "d2t", "d2t and t2d name different tokens: export both again.")


def _marked(mask: Stored) -> np.ndarray:
    """By its bytes, since NumPy lacks some of torch's types."""
    values = mask.read().flatten()
    return np.flatnonzero(values.view(torch.uint8).numpy().reshape(-1, values.itemsize).any(axis=1))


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
        layer = _layer_shapes(family, config, 2 * width if index == 0 else width)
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


def _layer_shapes(
    family: type[Eagle3], config: DraftConfig, inputs: int
) -> dict[str, tuple[int, ...]]:
    width, inner = config.get("hidden_size"), config.get("intermediate_size")
    attention = family.attention_shapes(config, inputs)
    matrices = {f"self_attn.{name}": shape for name, shape in attention.items()} | {
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in matrices.items():
        shapes[f"{name}.weight"] = shape
        if config.get("mlp_bias" if name.startswith("mlp") else "attention_bias"):
            shapes[f"{name}.bias"] = shape[:1]
    norms = ("input_layernorm", "hidden_norm", "post_attention_layernorm")
    return shapes | {f"{norm}.weight": (width,) for norm in norms}
