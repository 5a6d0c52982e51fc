"""Rules on the tensors of a draft that is a checkpoint of its own."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from ascend_spec.checkpoint.files import Stored
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rules import Finding, Pair

Shapes = dict[str, tuple[int, ...]]
_VOCABULARY_PADDING = 512  # sizes of one tokenizer differ by less


def attention_shapes(config: DraftConfig, inputs: int) -> Shapes:
    """Of the weights under `self_attn`, in a layer whose rows have `inputs` values."""
    width, heads = config.get("hidden_size"), config.get("num_attention_heads")
    keys = config.get("num_key_value_heads", heads) * config.head_size
    return {
        "q_proj": (heads * config.head_size, inputs),
        "k_proj": (keys, inputs),
        "v_proj": (keys, inputs),
        "o_proj": (width, heads * config.head_size),
    }


def layer_shapes(config: DraftConfig, attention: Shapes) -> Shapes:
    width, inner = config.get("hidden_size"), config.get("intermediate_size")
    matrices = {f"self_attn.{name}": shape for name, shape in attention.items()} | {
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes: Shapes = {}
    for name, shape in matrices.items():
        shapes[f"{name}.weight"] = shape
        if config.get("mlp_bias" if name.startswith("mlp") else "attention_bias"):
            shapes[f"{name}.bias"] = shape[:1]
    norms = ("input_layernorm", "post_attention_layernorm")
    return shapes | {f"{norm}.weight": (width,) for norm in norms}


def are_as(pair: Pair, expected: Mapping[str, tuple[int, ...]]) -> Iterator[Finding]:
    """An embedding is optional, and so is a head that the target can lend."""
    config, stored = pair.config, pair.tensors
    layers = len({name.split(".")[1] for name in stored if name.startswith("layers.")})
    if layers != (declared := config.get("num_hidden_layers")):
        yield Finding(
            "fatal",
            "tensors",
            f"num_hidden_layers is {declared}, but the weights have {layers}: match them.",
        )
        return
    for name in sorted(expected.keys() - stored.keys()):
        missing = Finding(
            "fatal", "tensors", f"{name} is missing, and the model needs it: export it."
        )
        yield _without_a_head(pair) if name == "lm_head.weight" else missing
    embedding = {"embed_tokens.weight": (config.get("vocab_size"), config.get("hidden_size"))}
    for name, shape in sorted({**expected, **embedding}.items()):
        if name in stored and stored[name].shape != shape:
            yield Finding(
                "fatal",
                "tensors",
                f"{name} is {stored[name].shape}, but the config makes it {shape}: correct the "
                "config.",
            )


def widths(pair: Pair) -> Iterator[Finding]:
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


def vocabulary(pair: Pair) -> Iterator[Finding]:
    own, wanted = pair.config.get("vocab_size"), pair.target.vocab_size
    too_few_rows = own < wanted and "embed_tokens.weight" in pair.tensors
    if too_few_rows or abs(own - wanted) > _VOCABULARY_PADDING:
        yield Finding(
            "fatal",
            "vocabulary",
            f"vocab_size is {own}, and the target's {wanted}: use a draft trained for this target.",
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


def draft_ids(pair: Pair) -> Iterator[Finding]:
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
