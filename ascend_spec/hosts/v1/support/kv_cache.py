"""The type of the KV cache."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    given, own = config.cache_config.cache_dtype, str(config.model_config.dtype)
    yield (
        given not in ("auto", own.removeprefix("torch.")),
        f"--kv-cache-dtype {given}: the host's attention on an A2 or A3 does not convert the cache "
        "to the model's type. Leave it out",
    )
    yield (
        getattr(config.quant_config, "enable_c8_quant", False),
        "a checkpoint whose kv_cache_type is C8: the host's attention over that 8-bit cache takes "
        "one row for each decoding request, so it cannot verify drafts",
    )
