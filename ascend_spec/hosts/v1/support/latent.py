"""Multi-head latent attention (MLA)."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    if not config.model_config.use_mla:
        return
    yield (  # the backend would not attend to a cached prefix, and mistakes a short prompt's rows
        not config.scheduler_config.enable_chunked_prefill,
        "an MLA target without chunked prefill: enable chunked prefill",
    )
    yield (
        getattr(config.quant_config, "enable_fa_quant", False),
        "a checkpoint whose MLA cache is quantised (fa_quant_type): use one with a float cache",
    )
