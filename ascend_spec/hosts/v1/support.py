"""The flags that this host's adapter refuses. Each refusal names the cause and the way out."""

import os
from collections.abc import Iterable, Iterator, Mapping

from vllm.config import VllmConfig

from ascend_spec import families
from ascend_spec.config import MAX_POSITIONS, UnsupportedSetup
from ascend_spec.hosts.common.wrapping import changed_functions

# Speculative options that we do not honour, and that the host would mostly ignore.
ONLY_VALUES = {
    "disable_padded_drafter_batch": False,
    "parallel_drafting": False,
    "use_local_argmax_reduction": False,
    "draft_sample_method": "greedy",
    "attention_backend": None,
    "moe_backend": None,
    "max_model_len": None,
}
OTHER_METHODS_KEYS = ("prompt_lookup_", "suffix_decoding_")

Rule = tuple[object, str]  # (is violated, what to tell the user)


def check_functions(written_for: Mapping[str, Mapping[str, str]]) -> None:
    """`written_for` is keyed by the part of the plugin that relies on those host functions."""
    changed = [
        f"  - {function}, which {part} relies on\n"
        for part, functions in written_for.items()
        for function in changed_functions(functions)
    ]
    if changed:
        raise UnsupportedSetup(
            "These functions of the host differ from those that ascend-spec was written for:\n"
            + "".join(changed)
            + "Install vllm and vllm-ascend 0.23.0 unpatched, or switch the plugin off. To go on "
            'at the risk of wrong output, set the option "check_host": false.'
        )


def check_speculative_keys(given: Iterable[str]) -> None:
    """On the user's own keys, because vLLM overwrites some of these without a word."""
    for key in given:
        if key.startswith(OTHER_METHODS_KEYS):
            raise UnsupportedSetup(
                f"{key} belongs to a speculative method that ascend-spec does not run: leave it "
                "out, or switch the plugin off."
            )


def check_setup(config: VllmConfig) -> None:
    speculative = config.speculative_config
    if speculative is None or speculative.method not in families.methods():
        found = f"method {speculative.method!r}" if speculative else "none"
        raise UnsupportedSetup(
            f"ascend-spec needs a --speculative-config whose method is one of "
            f"{families.methods()}; found {found}."
        )
    groups = (_speculation_rules, _engine_rules, _parallel_rules, _ascend_rules)
    if causes := [cause for rules in groups for violated, cause in rules(config) if violated]:
        raise UnsupportedSetup(
            "ascend-spec does not support:\n"
            + "".join(f"  - {cause}\n" for cause in causes)
            + "Change that, or switch the plugin off to use the stock drafter."
        )


def _speculation_rules(config: VllmConfig) -> Iterator[Rule]:
    spec = config.speculative_config
    yield (
        spec.num_speculative_tokens > MAX_POSITIONS,
        f"num_speculative_tokens={spec.num_speculative_tokens}: the limit is {MAX_POSITIONS}",
    )
    for name, supported in ONLY_VALUES.items():
        value = getattr(spec, name)
        yield value != supported, f"{name}={value!r} in the speculative config: leave it out"
    yield (
        config.compilation_config.cudagraph_mode.name == "FULL",
        "cudagraph_mode=FULL: use FULL_AND_PIECEWISE or FULL_DECODE_ONLY",
    )


def _engine_rules(config: VllmConfig) -> Iterator[Rule]:
    model = config.model_config
    yield model.enable_prompt_embeds, "--enable-prompt-embeds"
    yield model.enable_sleep_mode, "--enable-sleep-mode"
    yield config.lora_config, "--enable-lora"
    yield (
        config.cache_config.cache_dtype != "auto"
        or getattr(config.quant_config, "enable_c8_quant", False),
        "a KV cache whose type is not the model's (--kv-cache-dtype, C8)",
    )


def _parallel_rules(config: VllmConfig) -> Iterator[Rule]:
    parallel = config.parallel_config
    yield parallel.pipeline_parallel_size > 1, "--pipeline-parallel-size above 1"
    yield parallel.use_ubatching, "--enable-dbo and micro-batches"
    yield (
        config.speculative_config.draft_tensor_parallel_size != parallel.tensor_parallel_size,
        "a draft_tensor_parallel_size other than the target's: leave it out",
    )
    if parallel.prefill_context_parallel_size * parallel.decode_context_parallel_size > 1:
        yield from _context_parallel_rules(config)


def _context_parallel_rules(config: VllmConfig) -> Iterator[Rule]:
    model, scheduler = config.model_config, config.scheduler_config
    yield model.use_mla, "context parallelism with an MLA target"
    yield model.get_sliding_window(), "context parallelism with sliding-window attention"
    yield (  # the backend would not attend to a cached prefix
        config.cache_config.enable_prefix_caching and not scheduler.enable_chunked_prefill,
        "context parallelism with prefix caching but no chunked prefill: enable chunked prefill",
    )
    yield (  # the backend's mask is that long, and has to cover a block
        model.max_model_len < config.cache_config.block_size,
        f"context parallelism with --max-model-len below {config.cache_config.block_size}",
    )
    # Below this, padding the prompts can give a rank more rows than the target is compiled for.
    rows = scheduler.max_num_seqs * max(config.speculative_config.num_speculative_tokens + 1, 3)
    yield (
        config.parallel_config.prefill_context_parallel_size > 1
        and scheduler.max_num_batched_tokens < rows,
        f"prefill context parallelism with --max-num-batched-tokens below {rows}: raise it, or "
        "lower --max-num-seqs",
    )


def _ascend_rules(config: VllmConfig) -> Iterator[Rule]:
    from vllm_ascend.ascend_config import get_ascend_config
    from vllm_ascend.utils import get_ascend_device_type

    ascend, chip = get_ascend_config(), get_ascend_device_type().name
    yield chip not in ("A2", "A3"), f"the {chip.strip('_')} chip: the kernels need an A2 or A3"
    yield os.environ.get("ENPU_ENABLE", "").lower() == "true", "ENPU_ENABLE=true"
    yield ascend.xlite_graph_config.enabled, "xlite_graph_config"
    yield ascend.enable_reduce_sample, "enable_reduce_sample"
    yield ascend.enable_flashcomm1 or ascend.enable_flashcomm2_parallel_size, "FlashComm"
    yield config.compilation_config.pass_config.enable_sp, "sequence parallelism"
    for part in ("lmhead", "embedding", "oproj", "mlp"):
        name = f"{part}_tensor_parallel_size"
        yield getattr(ascend.finegrained_tp_config, name), name
