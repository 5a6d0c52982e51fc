"""DeepSeek-V3.2 with its MTP layer. The variant "glm" is GLM-5, and "glm_shared" GLM-5.2."""

import torch

from ascend_spec.reference.tiny_models import WIDTH, _random
from tests.models.deepseek_v3 import LATENT, ROUTING_AS_PUBLISHED, yarn
from tests.models.experts import DEPTH, GROUPED_ROUTING, build_pair, change_weights

# With fewer heads, many keys would tie at a score of 0.
INDEX_HEADS, INDEX_SIZE = 16, 128
INDEXER = {"index_topk": 2048, "index_n_heads": INDEX_HEADS, "index_head_dim": INDEX_SIZE}
V32 = {"model_type": "deepseek_v32", "architectures": ["DeepseekV32ForCausalLM"]}
GLM = {"model_type": "glm_moe_dsa", "architectures": ["GlmMoeDsaForCausalLM"]}
# The target's last layer has no indexer, and the draft's picks keys once a step.
SHARING = {
    "index_topk_freq": 2,
    "index_skip_topk_offset": DEPTH - 1,
    "indexer_types": ["full"] * (DEPTH - 1) + ["shared"],
    "index_share_for_mtp_iteration": True,
}


def build(folder, setup):
    is_glm, shares = setup.variant.startswith("glm"), setup.variant == "glm_shared"
    if is_glm:
        own, names = {"qk_nope_head_dim": 192, "v_head_dim": 256}, GLM
        names = names | {"indexer_rope_interleave": True}
    else:
        own, names = {"rope_parameters": yarn(setup.max_len)}, V32
    written = ROUTING_AS_PUBLISHED | INDEXER | names | (SHARING if shares else {})
    target, draft = build_pair(
        folder, setup, "deepseek_v3", GROUPED_ROUTING | LATENT | own, written
    )
    layers = [layer for layer in range(DEPTH + 1) if not (shares and layer == DEPTH - 1)]
    change_weights(target, lambda weights: _add_indexers(weights, layers))
    if is_glm:
        change_weights(target, _draft_less_well)
        change_weights(target, _store_no_copies)
    return target, draft


def _draft_less_well(weights):
    """So that every accepted count occurs."""
    weights[f"model.layers.{DEPTH}.eh_proj.weight"][:, :WIDTH] *= 0.6


def _store_no_copies(weights):
    """GLM-5's MTP layer has the target's head and embedding, and does not store them again."""
    for table in ("embed_tokens", "shared_head.head"):
        del weights[f"model.layers.{DEPTH}.{table}.weight"]


def _add_indexers(weights, layers):
    for layer in layers:
        own = {
            "wq_b.weight": _random(INDEX_HEADS * INDEX_SIZE, LATENT["q_lora_rank"]),
            "wk.weight": _random(INDEX_SIZE, WIDTH),
            "weights_proj.weight": _random(INDEX_HEADS, WIDTH),
            "k_norm.weight": 1 + 0.1 * torch.randn(INDEX_SIZE),
            "k_norm.bias": 0.1 * torch.randn(INDEX_SIZE),
        }
        weights.update({f"model.layers.{layer}.self_attn.indexer.{k}": w for k, w in own.items()})
