"""What an adapter says of a launch. who_drafts.py decides by it."""

from collections.abc import Iterable, Iterator, Mapping

from vllm.config import VllmConfig

from ascend_spec.config import MAX_POSITIONS
from ascend_spec.hosts.common import rotated

# (whether it applies, what to tell the user). A *limit* is something that our drafter does not do,
# and so leaves to the host's loop. A *refusal* is known to give wrong output or a dead engine.
Rule = tuple[object, str]
BLOCKS = "block drafts"  # a limit


def causes(rules: Iterable[Rule]) -> list[str]:
    return list(dict.fromkeys(cause for applies, cause in rules if applies))


def shared_refusals(config: VllmConfig) -> Iterator[Rule]:
    model = config.model_config
    rotary = getattr(model.hf_text_config, "rope_parameters", None) or {}
    yield (
        model.use_mla and rotary.get("truncate") is False,
        'YaRN with "truncate": false for an MLA target, which the host would ignore: leave it out',
    )
    yield (
        model.get_sliding_window() == 1,
        "a sliding window of one token, which the host cannot tell from none",
    )


def too_many_drafts(config: VllmConfig) -> Rule:
    """The metadata builders of the host's usual attention backends assert it, once weights load."""
    return (
        config.num_speculative_tokens > MAX_POSITIONS,
        f"more than {MAX_POSITIONS} drafts a step, which the host's attention cannot verify",
    )


def shared_limits(config: VllmConfig, only_values: Mapping[str, object]) -> Iterator[Rule]:
    """`only_values` has the speculative options of which our drafter takes one value."""
    spec, model, parallel = config.speculative_config, config.model_config, config.parallel_config
    yield spec.num_speculative_tokens > MAX_POSITIONS, f"more than {MAX_POSITIONS} drafts a step"
    for name, supported in only_values.items():
        value = getattr(spec, name)
        yield value != supported, f"{name}={value!r} in the speculative config"
    yield config.compilation_config.cudagraph_mode.name == "FULL", "cudagraph_mode=FULL"
    yield parallel.use_ubatching, "--enable-dbo and micro-batches"
    yield parallel.enable_elastic_ep, "--enable-elastic-ep"
    yield model.enable_prompt_embeds, "--enable-prompt-embeds"
    yield model.enable_sleep_mode, "--enable-sleep-mode"
    yield config.lora_config, "--enable-lora"
    yield (
        spec.draft_model_config.uses_mrope and not model.uses_mrope,
        "a draft with M-RoPE (mrope_section in its config) for a target without it",
    )
    yield from rotated.limits(config)
    media = model.multimodal_config
    yield media and media.is_multimodal_pruning_enabled(), "--video-pruning-rate"
    yield media and config.compilation_config.cudagraph_mm_encoder, "cudagraph_mm_encoder"
