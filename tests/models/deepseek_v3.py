"""DeepSeek-V3, with its MTP layer or an EAGLE3 draft. The variant "dense" has no experts."""

from ascend_spec.reference.tiny_models import HEADS, WIDTH
from tests.models.experts import DEPTH, GROUPED_ROUTING, build_pair, change_config, change_weights

# The ops take no other sizes than these. transformers fixes the inner norms' epsilon.
LATENT = {
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "q_lora_rank": 128,
    "num_key_value_heads": HEADS,
    "head_dim": ...,
    "rms_norm_eps": 1e-6,
}
ROUTING_AS_PUBLISHED = {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}


def yarn(context):
    return {
        "rope_type": "yarn",
        "rope_theta": 10000.0,
        "factor": 4.0,
        "original_max_position_embeddings": context // 4,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    }


def build(folder, setup):
    sizes = GROUPED_ROUTING | LATENT | {"rope_parameters": yarn(setup.max_len)}
    if setup.variant == "dense":
        sizes["first_k_dense_replace"] = DEPTH + 1
    target, draft = build_pair(folder, setup, "deepseek_v3", sizes, ROUTING_AS_PUBLISHED)
    if setup.method == "eagle3":  # vLLM's DeepSeek cannot hand over the input of layer 0
        change_config(draft, eagle_aux_hidden_state_layer_ids=[1, 2])
        change_weights(draft, _keep_two_states)
    return target, draft


def _keep_two_states(weights):
    weights["fc.weight"] = weights["fc.weight"][:, WIDTH:].contiguous()
