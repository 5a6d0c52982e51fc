"""The launches that this host's adapter refuses."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.checkpoint.target import has_sparse_attention
from ascend_spec.config import Options
from ascend_spec.hosts.common.refusals import Rule, check_rules, speculation_rules

_SPECULATORS = "vllm.v1.worker.gpu.spec_decode"
# Ours for each of vLLM's. vllm-ascend has a table of the same kind.
REPLACEMENTS = {
    f"{_SPECULATORS}.eagle.speculator.EagleSpeculator": f"{__package__}.speculator.EagleSpeculator",
    f"{_SPECULATORS}.mtp.speculator.MTPSpeculator": f"{__package__}.speculator.MtpSpeculator",
}
# Speculative options with which the draft's keys or rows are not those that we count.
ONLY_VALUES = {
    "attention_backend": None,
    "kv_cache_dtype": None,
    "enable_adaptive_verification": False,
    "prefill_context_kv_only": False,
    "use_local_argmax_reduction": False,  # the tools could not see the draft's logits
}


def check_setup(config: VllmConfig) -> None:
    check_rules(config, _rules)


def _rules(config: VllmConfig) -> Iterator[Rule]:
    for topic in (_speculation, _lookup, _attention, _engine):
        yield from topic(config)


def _speculation(config: VllmConfig) -> Iterator[Rule]:
    yield from speculation_rules(config, ONLY_VALUES)
    own = config.speculative_config.speculator_config
    yield own.parallel_drafting, "parallel_drafting in the speculative config: leave it out"
    yield own.speculator_class not in REPLACEMENTS, f"the speculator {own.speculator_class}"
    yield (
        config.compilation_config.cudagraph_mode.name == "FULL",
        "cudagraph_mode=FULL, whose graphs take batches of any shape: use FULL_AND_PIECEWISE or "
        "FULL_DECODE_ONLY",
    )


def _lookup(config: VllmConfig) -> Iterator[Rule]:
    if not Options.parse(config.additional_config).lookup:
        return
    spec = config.speculative_config
    yield (
        spec.draft_sample_method != "greedy",
        "the option lookup with probabilistic drafts, since the verifier would weigh a looked-up "
        "token by the draft model's probabilities: leave one of them out",
    )
    yield (
        spec.num_speculative_tokens_per_batch_size,
        "the option lookup with num_speculative_tokens_per_batch_size, since the lookup rates the "
        "draft model on all of its positions: leave one of them out",
    )


def _attention(config: VllmConfig) -> Iterator[Rule]:
    model, cache = config.model_config, config.cache_config.cache_dtype
    yield (
        has_sparse_attention(vars(model.hf_text_config)),
        "sparse attention on vllm-ascend 0.35, whose draft finds its keys on the device",
    )
    yield (
        config.parallel_config.decode_context_parallel_size > 1,
        "decode context parallelism on vllm-ascend 0.35, where each rank has some of the keys",
    )
    yield config.attention_config.backend, "--attention-backend: leave it out"
    quantised = (getattr(config.quant_config, f"enable_{kind}_quant", 0) for kind in ("c8", "fa"))
    yield (
        cache not in ("auto", str(model.dtype).removeprefix("torch.")) or any(quantised),
        "a quantised KV cache on vllm-ascend 0.35: leave --kv-cache-dtype out, and use a "
        "checkpoint with neither kv_cache_type nor fa_quant_type",
    )


def _engine(config: VllmConfig) -> Iterator[Rule]:
    from vllm_ascend.ascend_config import get_ascend_config
    from vllm_ascend.device.device_config import get_ascend_device_type

    chip, parallel = get_ascend_device_type().name, config.parallel_config
    yield chip not in ("A2", "A3"), f"the {chip.strip('_')} chip: the kernels need an A2 or A3"
    yield get_ascend_config().xlite_graph_config.enabled, "xlite_graph_config"
    yield parallel.pipeline_parallel_size > 1, "--pipeline-parallel-size above 1"
    yield parallel.use_ubatching, "--enable-dbo and micro-batches"
    yield parallel.enable_elastic_ep, "--enable-elastic-ep"
    yield config.model_config.enable_prompt_embeds, "--enable-prompt-embeds"
    yield config.model_config.enable_sleep_mode, "--enable-sleep-mode"
    yield config.lora_config, "--enable-lora"
