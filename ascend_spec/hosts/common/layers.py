"""The attention layers of a launch, the draft's included."""

from typing import TYPE_CHECKING, Any

from torch import nn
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


def draft_modules(runner: Any) -> list[nn.Module]:
    """None if nothing drafts on this rank, or if it does so without a model."""
    draft = runner.get_draft_model()
    return list(draft.modules()) if draft is not None else []


def block_layers(runner: Any) -> list[Any]:
    """A block draft's attention modules. Each has `attn`, `causal` and `sliding_window`."""
    names = ("attn", "causal", "sliding_window")
    return [own for own in draft_modules(runner) if all(hasattr(own, name) for name in names)]


def plain_decoder_backends(runner: Any) -> list["AscendAttentionBackendImpl"]:
    """Of the target's causal layers that run on the host's default backend."""
    from vllm_ascend.attention.attention_v1 import AscendAttentionBackendImpl

    drafts = {getattr(module, "impl", None) for module in draft_modules(runner)}
    return [
        backend
        for backend in attention_backends(runner.vllm_config)
        if type(backend) is AscendAttentionBackendImpl
        and backend.attn_type == "decoder"
        and backend not in drafts
    ]
