"""What our drafter leaves to this host's loop, and what is refused. See common/support.py."""

from collections.abc import Iterator

from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config

from ascend_spec.checkpoint.blocks import BlockConfig
from ascend_spec.config import Options
from ascend_spec.hosts.common import pair, traits
from ascend_spec.hosts.common.support import BLOCKS, Rule, causes, shared_limits, too_many_drafts
from ascend_spec.ops.block_attention import HEAD_SIZES, BlockAttention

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
FLASH_BACKEND = "vllm_ascend.attention.flash_attention_v3.AscendFlashAttentionBackend"
WITH_DELTAS = ("qwen3_next", "qwen3_5", "qwen3_5_moe")  # model types
_SPARSE, _DCP = "sparse attention", "decode context parallelism"
_FLASH = "the attention backend FA3"
_BOUNDED = "DSpark on GLM, whose drafts are exact only if you set wait_for_lengths"
# Limits under which the host's loop drafts exactly, with our fixes.
EXACT_IN_THE_HOSTS_LOOP = (BLOCKS, _SPARSE, _DCP, _FLASH)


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
    yield (
        traits.splits_prompts(config)
        and pair.stored_model_type(config.model_config) in WITH_DELTAS,
        "prefill context parallelism for this hybrid, on which the host fails once weights load",
    )
    if drafts_blocks_with_no_wait(config):
        for cause in causes(_needs_to_wait(config)):
            yield True, f'the option "wait_for_lengths": false with {cause}: leave the option out'


def drafts_blocks_with_no_wait(config: VllmConfig) -> bool:
    """By our kernel. FA3 reads the lengths on the device by itself."""
    if not traits.drafts_blocks(config):
        return False
    is_asked = Options.parse(config.additional_config).wait_for_lengths is False
    draft = config.speculative_config.draft_model_config
    return is_asked and backend(config, draft) != FLASH_BACKEND


def bounds_a_blocks_keys(config: VllmConfig) -> bool:
    """Whether the host gives the draft the lengths from before verification."""
    from vllm_ascend.utils import _is_glm_model

    spec = config.speculative_config
    if spec is None or spec.method != "dspark" or not _is_glm_model(config.model_config):
        return False
    return backend(config, spec.draft_model_config) != FLASH_BACKEND


def _needs_to_wait(config: VllmConfig) -> Iterator[Rule]:
    spec = config.speculative_config
    yield chip() not in ("A2", "A3"), f"the {chip()} chip"
    yield spec.enable_adaptive_verification, "adaptive verification"
    yield spec.kv_cache_dtype not in (None, "auto"), "kv_cache_dtype in the speculative config"
    yield not (spec.kv_cache_dtype or has_a_plain_cache(config)), "a quantised KV cache"
    yield from ((True, part) for part in pair.unknown_parts(config))
    if not pair.is_known(config):
        return
    stored = pair.family_of(config)[1]
    own, drafts = BlockConfig(stored, str(spec.method)), spec.num_speculative_tokens
    yield stored.head_size not in HEAD_SIZES, f"heads of {stored.head_size}"
    narrowest = BlockAttention(own.rows(drafts), drafts, 1).narrowest_window
    for window in map(own.window, range(stored.get("num_hidden_layers"))):
        yield window and window < narrowest, f"a window of under {narrowest} tokens"


def _speculation(config: VllmConfig) -> Iterator[Rule]:
    spec = config.speculative_config
    own, is_mtp = spec.speculator_config, spec.method == "mtp"
    if traits.drafts_blocks(config):
        yield True, BLOCKS
        is_left_open = Options.parse(config.additional_config).wait_for_lengths is None
        yield is_left_open and bounds_a_blocks_keys(config), _BOUNDED
    else:
        yield own.parallel_drafting, "parallel_drafting in the speculative config"
        yield own.speculator_class not in REPLACEMENTS, f"the speculator {own.speculator_class}"
    yield spec.draft_sample_method != "greedy" and config.watermark_config, "watermarked drafts"
    yield is_mtp and config.parallel_config.enable_eplb, "an MTP layer under --enable-eplb"


def _attention(config: VllmConfig) -> Iterator[Rule]:
    yield traits.is_sparse(config), _SPARSE
    yield config.parallel_config.decode_context_parallel_size > 1, _DCP
    yield config.attention_config.backend, "--attention-backend"
    yield not (has_a_plain_cache(config) or traits.is_sparse(config)), "a quantised KV cache"
    own = backend(config, config.speculative_config.draft_model_config)
    yield (
        own not in OUR_BACKENDS,
        _FLASH if own == FLASH_BACKEND else f"the attention backend {own}",
    )


def has_a_plain_cache(config: VllmConfig) -> bool:
    plain = ("auto", str(config.model_config.dtype).removeprefix("torch."))
    quantised = (getattr(config.quant_config, f"enable_{kind}_quant", 0) for kind in ("c8", "fa"))
    return config.cache_config.cache_dtype in plain and not any(quantised)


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
