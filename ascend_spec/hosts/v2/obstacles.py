"""What keeps the options `lookup` and `adaptive` off on this host. See common/defaults.py."""

from collections.abc import Iterator

from vllm.config import ModelConfig, VllmConfig

from ascend_spec.checkpoint.target import has_sparse_attention
from ascend_spec.config import MAX_POSITIONS, Options
from ascend_spec.hosts.common import pair, pins, traits
from ascend_spec.hosts.common.defaults import shared_doubts
from ascend_spec.hosts.common.support import Rule
from ascend_spec.hosts.v2 import install, support

_WITHOUT_A_MODEL = ("ngram", "ngram_gpu", "suffix", "extract_hidden_states")  # methods
_OF_TESTED_LOOPS = ("eagle", "eagle3", "mtp", "dspark", "dflash", "ngram")
_TESTED_BACKENDS = (*support.OUR_BACKENDS, support.FLASH_BACKEND)
_TESTED_LAYERS = (*support.WITH_DELTAS, "deepseek_v32", "glm_moe_dsa")


def has_untested_layers(model: ModelConfig) -> bool:
    """Recurrent and sparse layers keep more than keys, which a changing width may upset."""
    keeps_more = traits.recurs(model) or has_sparse_attention(vars(model.hf_text_config))
    return keeps_more and pair.stored_model_type(model) not in _TESTED_LAYERS


def _against_the_lookup(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    """What its kernel or the verifier could not follow."""
    spec = config.speculative_config
    is_sampled = spec.draft_sample_method != "greedy"
    yield spec.num_speculative_tokens > MAX_POSITIONS, f"more than {MAX_POSITIONS} drafts a step"
    yield (
        spec.enable_adaptive_verification,
        "adaptive verification, which cuts drafts on the device",
    )
    yield is_sampled and config.watermark_config, "watermarked probabilistic drafts"
    yield (
        is_sampled and limits and config.parallel_config.enable_batch_sharded_sampling,
        "probabilistic drafts under batch-sharded sampling, where no rank has all their logits",
    )


def _against_adapting(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    """The host cannot vary the width there, or something else already does."""
    spec, parallel = config.speculative_config, config.parallel_config
    yield spec.uses_dynamic_speculative_decoding(), "num_speculative_tokens_per_batch_size"
    yield spec.enable_adaptive_verification, "enable_adaptive_verification"
    yield spec.prefill_context_kv_only, "prefill_context_kv_only"
    shares_experts = parallel.data_parallel_size > 1 and config.model_config.is_moe
    yield shares_experts, "experts under data parallelism"
    yield parallel.decode_context_parallel_size > 1, "decode context parallelism"
    if Options.parse(config.additional_config).check_host:
        for function in pins.changed(install.OF_ADAPTING):
            yield True, f"a change to the host's {function}"


def _doubts_of_both(config: VllmConfig) -> Iterator[Rule]:
    yield from shared_doubts(config)
    yield (chip := support.chip()) not in ("A2", "A3"), f"the {chip} chip"
    method = config.speculative_config.method
    yield method not in (*_OF_TESTED_LOOPS, *_WITHOUT_A_MODEL), f"the untested method {method}"


def _doubts_of_the_lookup(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    yield from _doubts_of_both(config)
    method = config.speculative_config.method
    yield method in _WITHOUT_A_MODEL, f"the method {method}, which has no draft model"


def _doubts_of_adapting(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    """No test has changed the width of these."""
    from vllm_ascend.ascend_config import get_ascend_config

    yield from _doubts_of_both(config)
    method = config.speculative_config.method
    yield method == "extract_hidden_states", f"the method {method}"
    yield has_untested_layers(config.model_config), "this target's recurrent or sparse layers"
    yield config.cache_config.use_replayssm, "--use-replayssm"
    backend = support.backend(config, config.model_config)
    yield backend not in _TESTED_BACKENDS, f"the attention backend {backend}"
    yield config.watermark_config, "watermarking"
    yield config.parallel_config.use_ubatching, "--enable-dbo and micro-batches"
    yield get_ascend_config().xlite_graph_config.enabled, "xlite_graph_config"


CONFLICTS = {"lookup": _against_the_lookup, "adaptive": _against_adapting}
DOUBTS = {"lookup": _doubts_of_the_lookup, "adaptive": _doubts_of_adapting}
