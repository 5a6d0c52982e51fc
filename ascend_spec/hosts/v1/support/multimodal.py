"""Targets that take images, or that have M-RoPE."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common.support import Rule


def refusals(config: VllmConfig) -> Iterator[Rule]:
    yield (
        _splits_embedded_rows(config),
        "FlashComm on a multimodal target with images and videos switched off: the host then "
        "splits the embedded rows, and its first layer needs them whole. Leave out "
        "--language-model-only, and any --limit-mm-per-prompt of 0",
    )


def _splits_embedded_rows(config: VllmConfig) -> bool:
    from vllm.multimodal import MULTIMODAL_REGISTRY
    from vllm_ascend.utils import enable_sp

    model = config.model_config
    return (
        model.is_multimodal_model
        and enable_sp(config)
        and not MULTIMODAL_REGISTRY.supports_multimodal_inputs(model)
    )
