"""If every layer of the target slides, vLLM gives the draft's layers the same window.

The draft was trained without one: a draft whose own config has a window is refused.
"""

from typing import Any

from vllm.config import VllmConfig
from vllm.model_executor.layers.attention import Attention

RELIES_ON = (
    "vllm.model_executor.layers.attention.attention:Attention.get_kv_cache_spec",
    "vllm.model_executor.layers.attention.attention:Attention.get_kv_cache_config",
)


def is_needed(config: VllmConfig) -> bool:
    return config.cache_config.sliding_window is not None


def apply_to_models(runner: Any) -> None:
    for layer in runner.get_draft_model().modules():
        if isinstance(layer, Attention):
            layer.sliding_window = layer.impl.sliding_window = None
