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
        (media or model.uses_mrope) and config.parallel_config.prefill_context_parallel_size > 1,
        "prefill context parallelism with a multimodal target: only one rank would know where a "
        "split prompt's rotary positions end",
    )
    yield (
        media and media.is_multimodal_pruning_enabled(),
        "--video-pruning-rate: pruning changes the rotary positions under the draft",
    )
    yield (
        media and config.compilation_config.cudagraph_mm_encoder,
        "cudagraph_mm_encoder: the encoder's graphs are untested beside the draft's",
    )
