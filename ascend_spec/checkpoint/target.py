"""What the rules need to know of a target model."""

from dataclasses import dataclass
from pathlib import Path

from ascend_spec.checkpoint.files import Stored, UnreadableCheckpoint, read_config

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
    def read(cls, folder: Path, context: int | None, embedding: Stored | None) -> "Target":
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
            context or size("max_position_embeddings"),
            model_type=outer.get("model_type", ""),
            is_multimodal=any(whole.get(key) for key in ("vision_config", "audio_config")),
            is_hybrid=any(key.startswith(_RECURRENT_KEYS) for key in config),
            is_sparse=has_sparse_attention(config),
            embedding=embedding,
        )


def has_sparse_attention(config: dict[str, object]) -> bool:
    return "index_topk" in config or "compress_ratios" in config
