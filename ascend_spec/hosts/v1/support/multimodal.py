"""Targets that take images, or that have M-RoPE."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    model, draft = config.model_config, config.speculative_config.draft_model_config
    media = model.multimodal_config
    yield (
        draft and draft.uses_mrope and not model.uses_mrope,
        "a draft with M-RoPE (mrope_section in its config) for a target without it: use a draft "
        "that was trained for this target",
    )
    yield (
        media and media.is_multimodal_pruning_enabled(),
        "--video-pruning-rate: pruning changes the rotary positions under the draft",
    )
    yield (
        media and config.compilation_config.cudagraph_mm_encoder,
        "cudagraph_mm_encoder: the encoder's graphs are untested beside the draft's",
    )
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
