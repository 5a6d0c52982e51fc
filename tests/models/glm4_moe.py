"""GLM-4.5 with its MTP layer. The variant "lite" is GLM-4.7-Flash, which has MLA."""

from tests.models.deepseek_v3 import LATENT, ROUTING_AS_PUBLISHED
from tests.models.experts import DEPTH, GROUPED_ROUTING, build_pair


def build(folder, setup):
    if setup.variant == "lite":
        kinds = {"mlp_layer_types": ["dense"] + ["sparse"] * (DEPTH - 1)}
        sizes = GROUPED_ROUTING | LATENT
        return build_pair(folder, setup, "glm4_moe_lite", sizes, ROUTING_AS_PUBLISHED | kinds)
    attention = {"attention_bias": True, "use_qk_norm": True, "partial_rotary_factor": 0.5}
    return build_pair(folder, setup, "glm4_moe", GROUPED_ROUTING | attention)
