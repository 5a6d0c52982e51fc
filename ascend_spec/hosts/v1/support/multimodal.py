"""Targets that take images, or that have M-RoPE."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common.support import Rule


def refusals(config: VllmConfig) -> Iterator[Rule]:
    yield (
        _splits_embedded_rows(config),
        "FlashComm on a multimodal target that takes no images or videos: the host then splits the "
        f"embedded rows, and its first layer needs them whole. {_way_to_images(config)}",
    )


def _way_to_images(config: VllmConfig) -> str:
    media = config.model_config.multimodal_config
    if media and media.language_model_only:
        return "Leave out --language-model-only"
    if media and any(limit.count == 0 for limit in media.limit_per_prompt.values()):
        return "Leave out the --limit-mm-per-prompt of 0"
    return "vLLM could not load its processor: download all of the model's files"


def _splits_embedded_rows(config: VllmConfig) -> bool:
    from vllm.multimodal import MULTIMODAL_REGISTRY
    from vllm_ascend.utils import enable_sp

    model = config.model_config
    return (
        model.is_multimodal_model
        and enable_sp(config)
        and not MULTIMODAL_REGISTRY.supports_multimodal_inputs(model)
    )
