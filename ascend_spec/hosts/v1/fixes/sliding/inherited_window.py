"""If every layer of the target slides, vLLM gives the draft's layers the same window.

The draft was trained without one: a draft whose own config has a window is refused.
"""

from vllm.config import get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention

from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm.model_executor.layers.attention.attention:Attention.get_kv_cache_spec": "14344a9e",
}


def is_needed(runner: Runner) -> bool:
    return runner.cache_config.sliding_window is not None


def apply_to_models(runner: Runner) -> None:
    names = runner.drafter.attn_layer_names
    for layer in get_layers_from_vllm_config(runner.vllm_config, Attention, names).values():
        layer.sliding_window = layer.impl.sliding_window = None
