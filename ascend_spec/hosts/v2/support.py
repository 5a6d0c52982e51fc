"""What our drafter leaves to this host's loop, and what is refused. See common/support.py."""

from collections.abc import Iterator

from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config

from ascend_spec.config import Options
from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.support import Rule, shared_limits, too_many_drafts

_SPECULATORS = "vllm.v1.worker.gpu.spec_decode"
# Ours for each of vLLM's. vllm-ascend has a table of the same kind.
REPLACEMENTS = {
    f"{_SPECULATORS}.eagle.speculator.EagleSpeculator": f"{__package__}.speculator.EagleSpeculator",
    f"{_SPECULATORS}.mtp.speculator.MTPSpeculator": f"{__package__}.speculator.MtpSpeculator",
}
ONLY_VALUES = {
    "attention_backend": None,
    "kv_cache_dtype": None,
    "enable_adaptive_verification": False,
    "prefill_context_kv_only": False,
    "use_local_argmax_reduction": False,
}
# Those that take their lengths from the CPU. The others read exact ones on the device.
OUR_BACKENDS = (
    "vllm_ascend.attention.attention_v1.AscendAttentionBackend",
    "vllm_ascend.attention.mla_v1.AscendMLABackend",
)


def chip() -> str:
    from vllm_ascend.device.device_config import get_ascend_device_type

    return get_ascend_device_type().name.strip("_")


def limits(config: VllmConfig) -> Iterator[Rule]:
    yield from shared_limits(config, ONLY_VALUES)
    for topic in (_speculation, _attention, _engine):
        yield from topic(config)


def refusals(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    is_too_many, cause = too_many_drafts(config)
    yield is_too_many and backend(config, config.model_config) in OUR_BACKENDS, cause
    wants_kernel = Options.parse(config.additional_config).sampling_kernel
    yield wants_kernel and chip() not in ("A2", "A3"), f"the option sampling_kernel on the {chip()}"


def _speculation(config: VllmConfig) -> Iterator[Rule]:
    spec = config.speculative_config
    own, is_mtp = spec.speculator_config, spec.method == "mtp"
    yield own.parallel_drafting, "parallel_drafting in the speculative config"
    yield own.speculator_class not in REPLACEMENTS, f"the speculator {own.speculator_class}"
    yield spec.draft_sample_method != "greedy" and config.watermark_config, "watermarked drafts"
    yield (
        is_mtp and config.model_config.supports_multimodal_inputs,
        "an MTP layer that reads the embeddings of images (--language-model-only has none)",
    )
    yield is_mtp and config.parallel_config.enable_eplb, "an MTP layer under --enable-eplb"


def _attention(config: VllmConfig) -> Iterator[Rule]:
    model, cache = config.model_config, config.cache_config.cache_dtype
    yield traits.is_sparse(config), "sparse attention"
    yield config.parallel_config.decode_context_parallel_size > 1, "decode context parallelism"
    yield config.attention_config.backend, "--attention-backend"
    quantised = (getattr(config.quant_config, f"enable_{kind}_quant", 0) for kind in ("c8", "fa"))
    is_plain = cache in ("auto", str(model.dtype).removeprefix("torch.")) and not any(quantised)
    yield not is_plain, "a quantised KV cache"
    own = backend(config, config.speculative_config.draft_model_config)
    yield own not in OUR_BACKENDS, f"the attention backend {own}"


def backend(config: VllmConfig, model: ModelConfig) -> str:
    """The host picks one by the chip, the models and the packages that are installed."""
    from vllm.platforms import current_platform
    from vllm.v1.attention.selector import AttentionSelectorConfig

    layer = AttentionSelectorConfig(
        head_size=model.get_head_size(),
        dtype=config.model_config.dtype,  # type: ignore[arg-type]
        kv_cache_dtype=config.cache_config.cache_dtype,  # type: ignore[arg-type]
        block_size=config.cache_config.block_size,
        use_mla=model.use_mla,
        use_pcp=traits.splits_prompts(config),
    )
    with set_current_vllm_config(config):
        return current_platform._select_attn_backend_cls(layer)


def _engine(config: VllmConfig) -> Iterator[Rule]:
    from vllm_ascend.ascend_config import get_ascend_config

    ascend, offload = get_ascend_config(), config.offload_config
    yield ascend.xlite_graph_config.enabled, "xlite_graph_config"
    for name, size in vars(ascend.finegrained_tp_config).items():
        yield name.endswith("_size") and not name.startswith("lmhead") and size > 1, name
    compiler = ascend.ascend_compilation_config
    yield (  # the host's graph managers build those kernels
        compiler.enable_static_kernel and not compiler.enable_npugraph_ex,
        "enable_static_kernel without enable_npugraph_ex",
    )
    yield offload.prefetch.offload_group_size, "--offload-group-size"
