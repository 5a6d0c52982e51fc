"""Targets that have recurrent layers."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    yield (
        config.model_config.is_hybrid,
        "a target with recurrent layers: the host rolls their states back wrongly",
    )
