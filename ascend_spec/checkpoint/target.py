"""What the rules need to know of a target model."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascend_spec.checkpoint.files import Stored, UnreadableCheckpoint, read_config, read_tensors
from ascend_spec.checkpoint.rotary import rotary_kind

_RECURRENT_KEYS = ("linear_", "mamba_", "ssm_", "full_attention_interval", "hybrid_override")


@dataclass(frozen=True)
class Target:
    hidden_size: int
    vocab_size: int
    num_hidden_layers: int
    context: int
    model_type: str = ""
    is_multimodal: bool = False
    is_hybrid: bool = False
    is_sparse: bool = False
    embedding: Stored | None = None  # if its weights are at hand

    @classmethod
    def read(cls, folder: Path, context: int | None) -> "Target":
        """From config.json alone. A launch asks vLLM, which also knows the model's class."""
        outer = read_config(folder)
        whole = outer.get("thinker_config", outer)
        config = whole.get("text_config", whole)

        def size(key: str) -> int:
            if type(value := config.get(key)) is not int:
                path = folder / "config.json"
                raise UnreadableCheckpoint(f"{path}: {key} is {value!r}, not an integer.")
            return value

        return cls(
            size("hidden_size"),
            size("vocab_size"),
            size("num_hidden_layers"),
            context or _longest_context(size("max_position_embeddings"), config),
            model_type=outer.get("model_type", ""),
            is_multimodal=any(whole.get(key) for key in ("vision_config", "audio_config")),
            is_hybrid=any(key.startswith(_RECURRENT_KEYS) for key in config),
            is_sparse=has_sparse_attention(config),
            embedding=stored_embedding(folder),
        )


def _longest_context(positions: int, config: dict[str, Any]) -> int:
    """vLLM's default for --max-model-len, in which rotary scaling counts."""
    rotary = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rotary_kind(rotary) in ("su", "longrope", "llama3") or "gemma3" in config.get(
        "model_type", ""
    ):
        return positions
    if rotary_kind(rotary) == "yarn":
        positions = rotary.get("original_max_position_embeddings", positions)
    return int(positions * (rotary.get("factor") or 1))


def stored_embedding(folder: Path) -> Stored | None:
    """Only if the target's weights happen to be here, and unrotated. They are never fetched."""
    if (folder / "quant_model_description.json").exists():
        return None
    with suppress(UnreadableCheckpoint):
        return read_tensors(folder, pickles=False).get("model.embed_tokens.weight")
    return None


def has_sparse_attention(config: dict[str, object]) -> bool:
    """Those of DeepSeek-V3.2 and V4, and MiniMax-M3's in its two spellings."""
    keys = ("index_topk", "compress_ratios", "sparse_attention_config", "index_topk_blocks")
    return any(key in config for key in keys)
