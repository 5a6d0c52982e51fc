"""The host keeps one table of rotary angles for all MLA layers, and the last YaRN to load wins.

So a draft with MLA and angles of its own changes the target's output. Our drafter reads the draft's
table from its layer, and the target gets its own back here.
"""

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.layers import latent_backends
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.ops.rotary_embedding:_record_cos_and_sin_cache",
    "vllm_ascend.ops.rotary_embedding:_record_cos_and_sin_cache_interleaved",
)


def is_needed(config: VllmConfig) -> bool:
    return traits.has_latents(config) and traits.speculates(config)


def apply_to_models(runner: Runner) -> None:
    from vllm_ascend.ops import rotary_embedding

    layers = [
        backend.rotary_emb for backend in latent_backends(runner.vllm_config)
    ]  # the target's come first
    if layers and layers[0] is not layers[-1]:
        rotary_embedding._record_cos_and_sin_cache(None, None)
        rotary_embedding._record_cos_and_sin_cache_interleaved(layers[0].cos_sin_cache)
