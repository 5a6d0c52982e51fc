"""The attention layers of a launch, the draft's included."""

from typing import TYPE_CHECKING

from vllm.config import VllmConfig, get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention, MLAAttention

if TYPE_CHECKING:
    from vllm_ascend.attention.attention_v1 import AscendAttentionBackendImpl
    from vllm_ascend.attention.mla_v1 import AscendMLAImpl


def attention_backends(config: VllmConfig) -> list["AscendAttentionBackendImpl"]:
    """The backend object of each layer of grouped-query attention."""
    return [layer.impl for layer in get_layers_from_vllm_config(config, Attention).values()]


def latent_backends(config: VllmConfig) -> list["AscendMLAImpl"]:
    """Those of each MLA layer that is not sparse. The target's come first."""
    layers = get_layers_from_vllm_config(config, MLAAttention)
    return [layer.impl for layer in layers.values() if not layer.use_sparse]
