"""Sparse attention, which DeepSeek-V3.2 and GLM-5 have."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    yield hasattr(config.model_config.hf_text_config, "index_topk"), "sparse attention"
    for option in ("enable_sparse_sfa_c8", "enable_sparse_li_c8"):
        yield config.additional_config.get(option), f"{option}: leave it out"
