"""DeepSeek-V3 with an EAGLE3 draft that has MLA. The draft's angles are not the target's.

The variant "yarn" scales them.
"""

from dataclasses import replace

import torch

from ascend_spec.reference.tiny_models import HEAD, HEADS, WIDTH, _random
from tests.models import deepseek_v3
from tests.models.experts import change_config, change_weights

LATENT, ROTARY = 512, 64


def build(folder, setup):
    target, draft = deepseek_v3.build(folder, replace(setup, variant="dense"))
    rotary = (
        deepseek_v3.yarn(setup.max_len) if setup.variant == "yarn" else {"rope_type": "default"}
    )
    change_weights(draft, _give_latent_attention)
    change_config(
        draft,
        architectures=["Eagle3DeepseekV2ForCausalLM"],
        model_type="kimi_k2",
        rope_parameters=rotary | {"rope_theta": 300.0},
        max_position_embeddings=setup.max_len if setup.variant == "yarn" else 128,
        **deepseek_v3.LATENT,
    )
    return target, draft


def _give_latent_attention(weights):
    """As in the plain draft, head 0 attends to its own row, and carries the token through."""
    down, up = _random(LATENT + ROTARY, 2 * WIDTH), _random(HEADS * 2 * HEAD, LATENT, gain=0.3)
    down[:WIDTH] = torch.eye(WIDTH, 2 * WIDTH)
    query_down, query_up = down[WIDTH : 2 * WIDTH].clone(), _random(HEADS * (HEAD + ROTARY), HEAD)
    query_up[:HEAD], up[:HEAD] = torch.eye(HEAD), torch.eye(LATENT)[WIDTH : 2 * WIDTH]
    up[HEAD : 2 * HEAD] += torch.eye(HEAD, LATENT)
    own = {
        "q_a_proj": query_down,
        "q_b_proj": query_up,
        "kv_a_proj_with_mqa": down,
        "kv_b_proj": up,
    }
    own["q_a_layernorm"], own["kv_a_layernorm"] = (1 + 0.1 * torch.randn(n) for n in (HEAD, LATENT))
    for name in "qkv":
        del weights[f"midlayer.self_attn.{name}_proj.weight"]
    weights.update({f"midlayer.self_attn.{name}.weight": weight for name, weight in own.items()})
