"""Targets with sliding-window attention."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    window, draft = (
        config.model_config.get_sliding_window(),
        config.speculative_config.draft_model_config,
    )
    yield (
        window
        and draft
        and draft.get_total_num_hidden_layers() > 1
        and not config.scheduler_config.disable_hybrid_kv_cache_manager,
        "a draft of several layers for a sliding-window target, as vLLM may put them in different "
        "KV cache groups: pass --disable-hybrid-kv-cache-manager",
    )
