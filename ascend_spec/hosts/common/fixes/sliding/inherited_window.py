"""If every layer of the target slides, vLLM gives the draft's layers the same window.

The drafts that our families know were trained without one, or have one of their own.
"""

from typing import Any

from vllm.config import VllmConfig
from vllm.model_executor.layers.attention import Attention

from ascend_spec.hosts.common import pair
from ascend_spec.hosts.common.layers import block_layers, draft_modules

RELIES_ON = (
    "vllm.model_executor.layers.attention.attention:Attention.get_kv_cache_spec",
    "vllm.model_executor.layers.attention.attention:Attention.get_kv_cache_config",
)


def is_needed(config: VllmConfig) -> bool:
    return config.cache_config.sliding_window is not None and pair.is_known(config)


def apply_to_models(runner: Any) -> None:
    own = {layer.attn for layer in block_layers(runner) if layer.sliding_window}
    for layer in draft_modules(runner):
        if isinstance(layer, Attention) and layer not in own:
            layer.sliding_window = layer.impl.sliding_window = None  # type: ignore[attr-defined]
