"""The rules that hold for every family of draft. Each finding says what to change.

A launch runs them before vLLM forks its engine. A torch op on a large tensor would start OpenMP's
threads, on which the forked child then waits for ever. So rules compute with NumPy.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ascend_spec.checkpoint.files import Stored, UnreadableCheckpoint, read_tensors
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.rotary import rotary_is_extensible, rotary_kind
from ascend_spec.checkpoint.target import Target

# The values of `model_type` that we know, of each kind of target that needs work of its own.
_HYBRID = ("qwen3_5", "qwen3_5_moe", "qwen3_next")
_MULTIMODAL = ("kimi_k25", "qwen3_5", "qwen3_5_moe", "qwen3_omni_moe", "qwen3_vl", "qwen3_vl_moe")
_SPARSE = ("deepseek_v32", "glm_moe_dsa")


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
    tensors: dict[str, Stored]  # empty if the weights are not at hand
    names: Collection[str] = ()  # of an MTP checkpoint's tensors. Empty if nothing lists them


Rule = Callable[[Pair], Iterator[Finding]]


def read_weights(draft: Path) -> dict[str, Stored]:
    if not (tensors := read_tensors(draft)):
        raise UnreadableCheckpoint(f"{draft} has no .safetensors or pytorch_model.bin file")
    return tensors


def unknown_kinds(pair: Pair) -> list[str]:
    target = pair.target
    unsupported = {
        f"{kind} other than {', '.join(types)}": applies and target.model_type not in types
        for kind, applies, types in (
            ("multimodal targets", target.is_multimodal, _MULTIMODAL),
            ("targets with linear-attention or Mamba layers", target.is_hybrid, _HYBRID),
            ("targets with sparse or compressed attention", target.is_sparse, _SPARSE),
        )
    }
    return [kind for kind, applies in unsupported.items() if applies]


def well_formed(pair: Pair, sizes: Iterable[str]) -> Iterator[Finding]:
    """The other rules count on these values. `sizes` are those that the family's own count on."""
    config = pair.config
    optional = ("draft_vocab_size", "head_dim", "num_key_value_heads", "target_hidden_size")
    given = [key for key in (*optional, "max_position_embeddings") if config.get(key) is not None]
    for key in (*sizes, *given):
        if type(value := config.get(key)) is not int or value < 1:
            yield Finding("fatal", "config", f"Set {key} to a positive integer. It is {value!r}.")
    rotary = config.rotary or {}
    scales = ("factor", "original_max_position_embeddings")
    if not isinstance(rotary, dict) or any(
        type(rotary.get(key, 1)) not in (int, float) for key in scales
    ):
        yield Finding(
            "fatal", "config", f"The rotary scaling must be an object of numbers: {rotary!r}."
        )


def rotary_table(pair: Pair) -> Iterator[Finding]:
    table, context = pair.config.rotary_positions, pair.target.context
    short = f"The rotary table has {table} positions, and the context {context}"
    if table < context and rotary_is_extensible(pair.config.rotary):
        yield Finding("handled", "rotary", f"{short}. The plugin enlarges it.")
    elif table < context:
        cause = f"With {rotary_kind(pair.config.rotary)} scaling, a longer one has other angles"
        yield Finding("fatal", "rotary", f"{short}. {cause}: pass --max-model-len {table}.")
