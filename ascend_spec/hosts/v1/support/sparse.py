"""Sparse attention, which DeepSeek-V3.2 and GLM-5 have."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from vllm.config import VllmConfig

from ascend_spec.config import Options
from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.support import Rule

if TYPE_CHECKING:
    from transformers import PretrainedConfig

KEYS_THAT_THE_HOST_PICKS = 2048  # sparse_count in device/device_op.py
OPTIONS = ("enable_sparse_sfa_c8", "enable_sparse_li_c8", "enable_dsa_cp")


def limits(config: VllmConfig) -> Iterator[Rule]:
    """vLLM builds the MTP layer from the draft's config, which `--hf-overrides` does not reach."""
    if traits.is_sparse(config) and config.speculative_config.method == "mtp":
        draft = config.speculative_config.draft_model_config.hf_config
        yield (
            _reuses_keys(draft, layer=draft.num_hidden_layers),
            "an MTP layer that reuses the keys which the target picked for other rows (no "
            '"F" for that layer in index_topk_pattern)',
        )


def refusals(config: VllmConfig) -> Iterator[Rule]:
    model, settings = config.model_config.hf_text_config, config.additional_config
    if not traits.is_sparse(config):
        return
    yield (
        model.index_topk != KEYS_THAT_THE_HOST_PICKS,
        f"index_topk={model.index_topk}: vllm-ascend always picks {KEYS_THAT_THE_HOST_PICKS} keys",
    )
    if config.parallel_config.prefill_context_parallel_size > 1:
        yield from _rules_of_split_prompts(config)
    yield (  # the matrix that it multiplies the keys by has that type
        settings.get("enable_sparse_li_c8") and str(config.model_config.dtype) != "torch.bfloat16",
        "enable_sparse_li_c8 in another type than bfloat16: pass --dtype bfloat16",
    )
    yield (
        getattr(config.speculative_config, "method", None) == "mtp"
        and Options.parse(settings).draft_window,
        "draft_window for a draft that picks its own keys: leave it out",
    )


def _rules_of_split_prompts(config: VllmConfig) -> Iterator[Rule]:
    """AscendSFACPImpl reads none of the options. Only the class for DCP alone does."""
    for option in OPTIONS:
        yield (
            config.additional_config.get(option),
            f"{option} with prefill context parallelism, whose sparse attention lacks it: leave "
            "one of them out",
        )
    transfer = config.kv_transfer_config
    yield (
        transfer is not None and not transfer.is_kv_producer,
        "prefill context parallelism on a decode node with sparse attention, whose fused cache "
        "write cannot gather a split prompt's keys: use DCP alone there",
    )


def _reuses_keys(model: "PretrainedConfig", layer: int) -> bool:
    if (pattern := getattr(model, "index_topk_pattern", None)) is not None:
        return "S" in pattern[layer : layer + 1]
    since_first = max(layer + 1 - getattr(model, "index_skip_topk_offset", 2), 0)
    return since_first % getattr(model, "index_topk_freq", 1) > 0
