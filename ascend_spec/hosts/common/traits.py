"""What a launch has, by its config. The fixes' `is_needed` are made of these."""

from vllm.config import ModelConfig, VllmConfig


def has_states(config: VllmConfig) -> bool:
    """Those of recurrent layers."""
    return config.model_config.is_hybrid


def recurs(model: ModelConfig) -> bool:
    """It has recurrent layers, beside attention or alone."""
    return model.is_hybrid or model.is_attention_free


def has_delta_states(config: VllmConfig) -> bool:
    """Those of gated delta layers, the only recurrent ones that our fixes know."""
    text = config.model_config.hf_text_config
    return has_states(config) and hasattr(text, "linear_conv_kernel_dim")


def speculates(config: VllmConfig) -> bool:
    return config.speculative_config is not None


def rolls_states_back(config: VllmConfig) -> bool:
    return has_delta_states(config) and speculates(config)


def slides(config: VllmConfig) -> bool:
    """Families name their window in several ways."""
    text = vars(config.model_config.hf_text_config)
    return any(value for key, value in text.items() if "sliding_window" in key)


def has_latents(config: VllmConfig) -> bool:
    return config.model_config.use_mla


def is_sparse(config: VllmConfig) -> bool:
    """As DeepSeek-V3.2 is. V4 compresses its keys too, and has another backend."""
    text = config.model_config.hf_text_config
    return hasattr(text, "index_topk") and not hasattr(text, "compress_ratios")


def is_omni(config: VllmConfig) -> bool:
    return config.model_config.hf_config.model_type == "qwen3_omni_moe"


def splits_prompts(config: VllmConfig) -> bool:
    return config.parallel_config.prefill_context_parallel_size > 1


def splits_context(config: VllmConfig) -> bool:
    return splits_prompts(config) or config.parallel_config.decode_context_parallel_size > 1


def most_decodes(config: VllmConfig) -> int:
    """The requests of a full batch, within the token budget."""
    scheduling, rows = config.scheduler_config, config.num_speculative_tokens + 1
    return min(scheduling.max_num_seqs, scheduling.max_num_batched_tokens // rows)


def transfers_kv(config: VllmConfig) -> bool:
    return config.kv_transfer_config is not None


def schedules_ahead(config: VllmConfig) -> bool:
    return bool(config.scheduler_config.async_scheduling)


def drafts_blocks(config: VllmConfig) -> bool:
    return speculates(config) and str(config.speculative_config.method) in ("dflash", "dspark")
