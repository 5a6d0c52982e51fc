"""The type of the KV cache."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    own_type = str(config.model_config.dtype).removeprefix("torch.")  # sparse targets get this
    yield (
        config.cache_config.cache_dtype not in ("auto", own_type)
        or getattr(config.quant_config, "enable_c8_quant", False),
        "a KV cache whose type is not the model's (--kv-cache-dtype, C8)",
    )
