"""The keys and sizes of each family's published config.json.

Left out are `auto_map`, `quantization_config`, `transformers_version`, and the defaults for
generation that some versions of transformers write. Qwen3-Omni has only its thinker.
"""

BF16 = "bfloat16"


def _model(architecture, model_type, layers, width, heads, kv_heads, vocab, positions, **others):
    return {
        **({"architectures": [architecture]} if architecture else {}),
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocab,
        "max_position_embeddings": positions,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "use_cache": True,
        **others,
    }


def _but(config, **changes):
    """`...` removes a key."""
    return {key: value for key, value in (config | changes).items() if value is not ...}


def _yarn(factor):
    turns = {"beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 4096}
    return {"type": "yarn", "factor": factor, "mscale": 1.0, "mscale_all_dim": 1.0, **turns}


_TRAINING = {"attention_bias": False, "attention_dropout": 0.0, "initializer_range": 0.02}

# fmt: off
LLAMA = _model(
    "LlamaForCausalLM", "llama", 80, 8192, 64, 8, 128256, 131072, **_TRAINING,
    intermediate_size=28672, mlp_bias=False, pretraining_tp=1, rms_norm_eps=1e-5, torch_dtype=BF16,
    bos_token_id=128000, eos_token_id=[128001, 128008, 128009], rope_theta=500000.0,
    rope_scaling={"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
                  "high_freq_factor": 4.0, "original_max_position_embeddings": 8192},
)
MISTRAL = _model(
    "MistralForCausalLM", "mistral", 32, 4096, 32, 8, 32000, 32768, intermediate_size=14336,
    sliding_window=4096, rope_theta=10000.0, rms_norm_eps=1e-5, torch_dtype=BF16,
    bos_token_id=1, eos_token_id=2, initializer_range=0.02,
)
MIMO = _model(
    "MiMoForCausalLM", "mimo", 36, 4096, 32, 8, 151680, 32768, intermediate_size=11008,
    head_dim=128, rope_theta=640000, rms_norm_eps=1e-5, torch_dtype=BF16, attention_bias=True,
    attention_dropout=0.0, sliding_window=32768, max_window_layers=32, use_sliding_window=False,
    use_mrope=False, num_nextn_predict_layers=1,
)
GPT_OSS = _model(
    "GptOssForCausalLM", "gpt_oss", 36, 2880, 64, 8, 201088, 131072,
    **_TRAINING | {"attention_bias": True}, intermediate_size=2880, head_dim=64, rms_norm_eps=1e-5,
    num_local_experts=128, num_experts_per_tok=4, experts_per_token=4, swiglu_limit=7.0,
    output_router_logits=False, router_aux_loss_coef=0.9, eos_token_id=200002, pad_token_id=199999,
    sliding_window=128, layer_types=["sliding_attention", "full_attention"] * 18,
    rope_theta=150000, initial_context_length=4096,
    rope_scaling={"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0,
                  "original_max_position_embeddings": 4096, "truncate": False},
)
MINIMAX = _model(
    "MiniMaxM2ForCausalLM", "minimax_m2", 62, 3072, 48, 8, 200064, 204800, intermediate_size=1536,
    head_dim=128, rotary_dim=64, rope_theta=5000000, dtype=BF16, attn_type_list=[1] * 62,
    use_qk_norm=True, qk_norm_type="per_layer", num_local_experts=256, num_experts_per_tok=8,
    scoring_func="sigmoid", use_routing_bias=True, shared_intermediate_size=0,
    use_mtp=True, num_mtp_modules=3, mtp_transformer_layers=1,
)

_QWEN_IDS = {"bos_token_id": 151643, "eos_token_id": 151645}
_QWEN_ROUTING = {"decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True}
_ROUTER_LOSS = {"output_router_logits": False, "router_aux_loss_coef": 0.001}
QWEN3 = _model(
    "Qwen3ForCausalLM", "qwen3", 64, 5120, 64, 8, 151936, 40960, **_TRAINING, **_QWEN_IDS,
    intermediate_size=25600, head_dim=128, rope_theta=1000000, rope_scaling=None, torch_dtype=BF16,
    sliding_window=None, use_sliding_window=False, max_window_layers=64,
)
QWEN3_MOE = _but(
    QWEN3, architectures=["Qwen3MoeForCausalLM"], model_type="qwen3_moe", num_hidden_layers=94,
    hidden_size=4096, num_key_value_heads=4, intermediate_size=12288, max_window_layers=94,
    num_experts=128, num_experts_per_tok=8, moe_intermediate_size=1536,
    **_QWEN_ROUTING, **_ROUTER_LOSS,
)

_RECURRENT = {
    "head_dim": 256, "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
}
QWEN3_NEXT = _model(
    "Qwen3NextForCausalLM", "qwen3_next", 48, 2048, 16, 2, 151936, 262144, **_RECURRENT,
    **_QWEN_IDS, **_QWEN_ROUTING, **_ROUTER_LOSS, attention_dropout=0.0, initializer_range=0.02,
    intermediate_size=5120, linear_num_value_heads=32, num_experts=512, num_experts_per_tok=10,
    moe_intermediate_size=512, shared_expert_intermediate_size=512, partial_rotary_factor=0.25,
    rope_theta=10000000, rope_scaling=None, torch_dtype=BF16, use_sliding_window=False,
)

_ENCODER = {
    "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "in_channels": 3,
    "hidden_act": "gelu_pytorch_tanh", "initializer_range": 0.02, "num_position_embeddings": 2304,
    "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2,
}


def _with_images(architecture, model_type, text, first_id, image_id, deepstack):
    own = {"out_hidden_size": text["hidden_size"], "deepstack_visual_indexes": deepstack}
    return {
        "architectures": [architecture], "model_type": model_type, "tie_word_embeddings": False,
        "text_config": _but(text, model_type=f"{model_type}_text", tie_word_embeddings=...),
        "vision_config": _ENCODER | own | {"model_type": model_type},
        "vision_start_token_id": first_id, "vision_end_token_id": first_id + 1,
        "image_token_id": image_id, "video_token_id": image_id + 1,
    }


def _qwen3_5(architecture, model_type, layers, width, heads, kv_heads, **others):
    text = _model(
        None, None, layers, width, heads, kv_heads, 248320, 262144, **_TRAINING, **_RECURRENT,
        layer_types=(["linear_attention"] * 3 + ["full_attention"]) * (layers // 4), dtype=BF16,
        attn_output_gate=True, eos_token_id=248044, mlp_only_layers=[], mamba_ssm_dtype="float32",
        mtp_num_hidden_layers=1, mtp_use_dedicated_embeddings=False, **others,
        rope_parameters={"rope_type": "default", "rope_theta": 10000000, "mrope_interleaved": True,
                         "mrope_section": [11, 11, 10], "partial_rotary_factor": 0.25},
    )
    return _with_images(architecture, model_type, text, 248053, 248056, deepstack=[])


QWEN3_5 = _qwen3_5(
    "Qwen3_5ForConditionalGeneration", "qwen3_5", 64, 5120, 24, 4, intermediate_size=17408,
    linear_num_value_heads=48,
)
QWEN3_5_MOE = _qwen3_5(
    "Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", 60, 4096, 32, 2, num_experts=512,
    num_experts_per_tok=10, moe_intermediate_size=1024, shared_expert_intermediate_size=1024,
    linear_num_value_heads=64, router_aux_loss_coef=0.001,
)

_MROPE = {"rope_type": "default", "mrope_section": [24, 20, 20], "mrope_interleaved": True}
_VL_TEXT = _model(
    None, None, 36, 4096, 32, 8, 151936, 262144, **_TRAINING, **_QWEN_IDS, dtype=BF16,
    intermediate_size=12288, head_dim=128, rope_theta=5000000, rope_scaling=_MROPE,
)
_VL_MOE_TEXT = _but(
    _VL_TEXT, num_hidden_layers=94, num_attention_heads=64, num_key_value_heads=4, **_QWEN_ROUTING,
    num_experts=128, num_experts_per_tok=8, moe_intermediate_size=1536,
)
_VL = (151652, 151655, [8, 16, 24])
QWEN3_VL = _with_images("Qwen3VLForConditionalGeneration", "qwen3_vl", _VL_TEXT, *_VL)
QWEN3_VL_MOE = _with_images(
    "Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", _VL_MOE_TEXT, *_VL
)
OMNI_TEXT = _model(
    None, "qwen3_omni_moe_text", 48, 2048, 32, 4, 152064, 65536, **_TRAINING, **_QWEN_ROUTING,
    **_ROUTER_LOSS, intermediate_size=768, head_dim=128, num_experts=128, num_experts_per_tok=8,
    moe_intermediate_size=768, shared_expert_intermediate_size=0, use_qk_norm=True,
    sliding_window=None, use_sliding_window=False, rope_theta=1000000,
    rope_scaling=_MROPE | {"type": "default", "interleaved": True},
)
QWEN3_OMNI = {
    "architectures": ["Qwen3OmniMoeForConditionalGeneration"], "model_type": "qwen3_omni_moe",
    "thinker_config": {
        "model_type": "qwen3_omni_moe_thinker",
        "text_config": OMNI_TEXT, "audio_config": {"d_model": 1280, "output_dim": 2048},
        "vision_config": _ENCODER | {"out_hidden_size": 2048},
    },
}

_GROUPED = {
    "first_k_dense_replace": 3, "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 1,
    "topk_group": 1, "norm_topk_prob": True, "routed_scaling_factor": 2.5,
    "num_nextn_predict_layers": 1,
}
GLM4 = _but(_model(
    "Glm4MoeForCausalLM", "glm4_moe", 92, 5120, 96, 8, 151552, 202752, **_GROUPED, dtype=BF16,
    intermediate_size=12288, head_dim=128, attention_bias=True, use_qk_norm=True, rms_norm_eps=1e-5,
    n_routed_experts=160, moe_intermediate_size=1536, partial_rotary_factor=0.5, rope_theta=1000000,
    rope_scaling=None, eos_token_id=[151329, 151336, 151338], pad_token_id=151329,
), use_cache=...)
DEEPSEEK = _model(
    "DeepseekV3ForCausalLM", "deepseek_v3", 61, 7168, 128, 128, 129280, 163840, **_TRAINING,
    **_GROUPED | {"n_group": 8, "topk_group": 4}, intermediate_size=18432, n_routed_experts=256,
    moe_intermediate_size=2048, moe_layer_freq=1, ep_size=1, scoring_func="sigmoid",
    topk_method="noaux_tc", q_lora_rank=1536, kv_lora_rank=512, qk_nope_head_dim=128,
    qk_rope_head_dim=64, v_head_dim=128, rope_theta=10000, rope_scaling=_yarn(40),
    bos_token_id=0, eos_token_id=1, torch_dtype=BF16,
)
DEEPSEEK_V32 = _but(
    DEEPSEEK, architectures=["DeepseekV32ForCausalLM"], model_type="deepseek_v32",
    index_topk=2048, index_n_heads=64, index_head_dim=128,
)
GLM5 = _but(
    DEEPSEEK_V32, architectures=["GlmMoeDsaForCausalLM"], model_type="glm_moe_dsa", **_GROUPED,
    num_hidden_layers=78, hidden_size=6144, num_attention_heads=64, num_key_value_heads=64,
    vocab_size=154880, max_position_embeddings=202752, intermediate_size=12288, rms_norm_eps=1e-5,
    q_lora_rank=2048, head_dim=64, qk_head_dim=256, qk_nope_head_dim=192, v_head_dim=256,
    index_n_heads=32, indexer_rope_interleave=True, rope_interleave=True, pretraining_tp=1,
    rope_parameters={"rope_type": "default", "rope_theta": 1000000}, rope_theta=...,
    rope_scaling=..., dtype=BF16, torch_dtype=..., bos_token_id=..., pad_token_id=154820,
    eos_token_id=[154820, 154827, 154829],
)
GLM5_2 = _but(
    GLM5, max_position_embeddings=1048576, head_dim=192, moe_router_dtype="float32",
    rope_parameters={"rope_type": "default", "rope_theta": 8000000},
    index_topk_freq=4, index_skip_topk_offset=3, index_topk_pattern=None,
    index_share_for_mtp_iteration=True, mlp_layer_types=["dense"] * 3 + ["sparse"] * 75,
    indexer_types=["full" if at < 3 or at % 4 == 2 else "shared" for at in range(78)],
)
_KIMI_IDS = {"bos_token_id": 163584, "eos_token_id": 163585, "pad_token_id": 163839}
KIMI = {
    "architectures": ["KimiK25ForConditionalGeneration"], "model_type": "kimi_k25", **_KIMI_IDS,
    "dtype": BF16, "ignore_index": -100, "media_placeholder_token_id": 163605,
    "tie_word_embeddings": False, "use_unified_vision_chunk": True,
    "video_placeholder": "<|kimi_k25_video_placeholder|>",
    "text_config": _but(
        DEEPSEEK, model_type="kimi_k2", num_attention_heads=64, num_key_value_heads=64, **_KIMI_IDS,
        vocab_size=163840, max_position_embeddings=262144, rms_norm_eps=1e-5, n_routed_experts=384,
        first_k_dense_replace=1, n_group=1, topk_group=1, routed_scaling_factor=2.827,
        num_nextn_predict_layers=0, rope_theta=50000.0, rope_scaling=_yarn(64), pretraining_tp=1,
        aux_loss_alpha=0.001, seq_aux=True, dtype=BF16, torch_dtype=...,
    ),
    "vision_config": {
        "patch_size": 14, "init_pos_emb_height": 64, "init_pos_emb_width": 64,
        "init_pos_emb_time": 4, "pos_emb_type": "divided_fixed", "merge_kernel_size": [2, 2],
        "merge_type": "sd2_tpool", "video_attn_type": "spatial_temporal", "mm_hidden_size": 1152,
        "mm_projector_type": "patchmerger", "projector_hidden_act": "gelu",
        "projector_ln_eps": 1e-5, "text_hidden_size": 7168, "vt_hidden_size": 1152,
        "vt_intermediate_size": 4304, "vt_num_attention_heads": 16, "vt_num_hidden_layers": 27,
    },
}

# An EAGLE3 draft of SpecForge's, for QWEN3_MOE.
DFLASH = _model(
    "DFlashDraftModel", "qwen3", 5, 4096, 32, 8, 151936, 40960, **_TRAINING, **_QWEN_IDS,
    intermediate_size=12288, head_dim=128, dtype=BF16, rope_theta=1000000, rope_scaling=None,
    layer_types=["full_attention"] * 5, max_window_layers=5, num_target_layers=36, block_size=16,
    sliding_window=None, use_sliding_window=False,
    dflash_config={"mask_token_id": 151669, "target_layer_ids": [1, 9, 17, 25, 33]},
)
DSPARK = _but(
    DFLASH, architectures=["Qwen3DSparkModel"], dflash_config=..., **DFLASH["dflash_config"],
    block_size=7, markov_rank=256, markov_head_type="vanilla", enable_confidence_head=True,
    confidence_head_with_markov=True,
)
EAGLE3 = _model(
    "LlamaForCausalLMEagle3", "llama", 1, 4096, 64, 4, 151936, 40960, **_TRAINING, **_QWEN_IDS,
    intermediate_size=24576, head_dim=128, draft_vocab_size=32000, torch_dtype=BF16,
    rope_theta=1000000.0, rope_scaling=None,
    eagle_config={"eagle_aux_hidden_state_layer_ids": [1, 46, 90], "use_aux_hidden_state": True},
)
# fmt: on

# By the `family` of a tiny checkpoint, and its variant where that is another model.
BY_FAMILY = {
    "llama": LLAMA,
    "qwen3": QWEN3,
    "qwen2": MIMO,
    "mistral": MISTRAL,
    "gpt_oss": GPT_OSS,
    "minimax_m2": MINIMAX,
    "qwen3_moe": QWEN3_MOE,
    "qwen3_next": QWEN3_NEXT,
    "qwen3_5": QWEN3_5,
    "qwen3_5/moe": QWEN3_5_MOE,
    "qwen3_vl": QWEN3_VL,
    "qwen3_vl_moe": QWEN3_VL_MOE,
    "qwen3_omni": QWEN3_OMNI,
    "glm4_moe": GLM4,
    "deepseek_v3": DEEPSEEK,
    "deepseek_v32": DEEPSEEK_V32,
    "deepseek_v32/glm": GLM5,
    "deepseek_v32/glm_shared": GLM5_2,
    "kimi_k25": KIMI,
}
