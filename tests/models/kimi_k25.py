"""Kimi-K2.5: DeepSeek-V3 behind an image encoder, with a Llama-style EAGLE3 draft.

transformers has no such encoder. So this one's block runs but adds nothing, which leaves few enough
steps for `embed` to state them all.
"""

import json
import shutil

import torch
from torch.nn.functional import gelu, layer_norm, linear, pad
from transformers import AutoTokenizer

from ascend_spec.reference.tiny_models import WIDTH, _random
from tests.models import deepseek_v3, kimi_images
from tests.models.experts import change_config, change_weights
from tests.models.kimi_images import LONGEST, MERGE, PATCH, CroppingProcessor
from tests.models.qwen3_vl import IMAGE, VIDEO, chat_template

SPECIAL = ("<|media_begin|>", "<|media_end|>", "<|media_pad|>", "<|media_content|>")
INNER, HEADS = 144, 2
MERGED = INNER * MERGE**2
ENCODER = {
    "patch_size": PATCH,
    "init_pos_emb_height": 4,
    "init_pos_emb_width": 4,
    "num_attention_heads": HEADS,
    "num_hidden_layers": 1,
    "hidden_size": INNER,
    "intermediate_size": INNER,
}
# vLLM 0.35 has a processor of its own, which reads these.
MEDIA = {
    **{"patch_size": PATCH, "merge_kernel_size": MERGE, "temporal_merge_kernel_size": 1},
    **{"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "fixed_output_tokens": None},
    **dict.fromkeys(("in_patch_limit", "in_patch_limit_each_frame"), (LONGEST // PATCH) ** 2),
    **{"in_patch_limit_video": None, "patch_limit_on_one_side": LONGEST // PATCH},
}


def build(folder, setup):
    target, draft = deepseek_v3.build(folder, setup)
    text = json.loads((target / "config.json").read_text()) | {"vocab_size": VIDEO + 1}
    config = {
        "architectures": ["KimiK25ForConditionalGeneration"],
        "model_type": "kimi_k25",
        "text_config": text,
        "vision_config": ENCODER,
        "media_placeholder_token_id": IMAGE,
        "use_unified_vision_chunk": True,
    }
    save_processor(target)
    (target / "config.json").write_text(json.dumps(config))
    change_weights(target, _add_encoder)
    change_config(draft, vocab_size=text["vocab_size"])
    return target, draft


def save_processor(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": list(SPECIAL)})
    tokenizer.chat_template = chat_template(*SPECIAL[:3])
    tokenizer.save_pretrained(folder)
    shutil.copy(kimi_images.__file__, folder)
    own = {"auto_map": {"AutoImageProcessor": "kimi_images.CroppingProcessor"}}
    own["media_proc_cfg"] = MEDIA
    (folder / "preprocessor_config.json").write_text(json.dumps(own))


def _add_encoder(weights):
    more = (0, 0, 0, len(SPECIAL))  # it never says a special token
    weights["lm_head.weight"] = pad(weights["lm_head.weight"], more)
    weights["model.embed_tokens.weight"] = pad(weights["model.embed_tokens.weight"], more, value=1)
    for name in list(weights):
        weights[f"language_model.{name}"] = weights.pop(name)
    block = {"wqkv": _random(3 * INNER, INNER), "mlp.fc0": _random(INNER, INNER)}
    block |= {name: torch.zeros(INNER, INNER) for name in ("wo", "mlp.fc1")}
    block |= {name: torch.ones(INNER) for name in ("norm0", "norm1")}
    own = {f"vision_tower.encoder.blocks.0.{name}": weight for name, weight in block.items()}
    own |= {
        "vision_tower.patch_embed.proj": _random(INNER, 3 * PATCH**2).view(-1, 3, PATCH, PATCH),
        "vision_tower.encoder.final_layernorm": torch.ones(INNER),
        "mm_projector.pre_norm": torch.ones(INNER),
        "mm_projector.proj.0": _random(MERGED, MERGED),
        "mm_projector.proj.2": _random(WIDTH, MERGED, gain=1.5),
    }
    for name, weight in own.items():
        weights[f"{name}.weight"], weights[f"{name}.bias"] = weight, torch.zeros(len(weight))
    weights["vision_tower.patch_embed.pos_emb.weight"] = torch.zeros(4, 4, INNER)


def embed(picture, weights):
    """[the image's tokens, WIDTH]"""
    patches = CroppingProcessor()._patches({"type": "image", "image": picture})
    states = linear(patches.flatten(2), weights["vision_tower.patch_embed.proj.weight"].flatten(1))
    states = layer_norm(layer_norm(states, (INNER,)), (INNER,))
    merged = states.unfold(0, MERGE, MERGE).unfold(1, MERGE, MERGE).permute(0, 1, 3, 4, 2)
    hidden = gelu(linear(merged.reshape(-1, MERGED), weights["mm_projector.proj.0.weight"]))
    return linear(hidden, weights["mm_projector.proj.2.weight"])
