"""Qwen3-VL, with an EAGLE3 draft.

In the variants "mrope" and "sections" the draft has M-RoPE too. "mrope" has encoder heads of 64.
"""

import torch
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
    AutoTokenizer,
    Qwen2VLImageProcessor,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

from ascend_spec.reference import tiny_models
from ascend_spec.reference.tiny_models import VOCAB, WIDTH
from tests.models.experts import change_config

PATCH, MERGE = 4, 2
SPECIAL = ("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
START, END, IMAGE, VIDEO = range(VOCAB, VOCAB + len(SPECIAL))
TOKEN_IDS = {
    "vision_start_token_id": START,
    "vision_end_token_id": END,
    "image_token_id": IMAGE,
    "video_token_id": VIDEO,
}
# A low base turns all of a head quickly, so that a wrong position on any axis shows.
ROTARY = {"rope_type": "default", "rope_theta": 100.0}
INTERLEAVED = ROTARY | {"mrope_section": [24, 20, 20], "mrope_interleaved": True}
DRAFT_ROTARY = {"mrope": INTERLEAVED, "sections": ROTARY | {"mrope_section": [16, 24, 24]}}
ENCODER = {
    "depth": 2,
    "hidden_size": 144,  # heads of 72, as the larger published encoders have
    "intermediate_size": 64,
    "num_heads": 2,
    "patch_size": PATCH,
    "out_hidden_size": WIDTH,
    "num_position_embeddings": 16,
    "deepstack_visual_indexes": [0],
}
PIXELS = {"shortest_edge": (PATCH * MERGE) ** 2, "longest_edge": 64 * (PATCH * MERGE) ** 2}
PICTURES = {"patch_size": PATCH, "merge_size": MERGE, "size": PIXELS}


def chat_template(start, end, pad):
    return (
        "{% for message in messages %}{% for part in message['content'] %}"
        "{% if part['type'] == 'text' %}{{ part['text'] }}"
        "{% else %}" + start + pad + end + "{% endif %}{% endfor %}{% endfor %}"
    )


def text_sizes(setup):
    own = {"num_hidden_layers": 3, "max_position_embeddings": setup.max_len}
    own |= {"vocab_size": VOCAB + len(SPECIAL), "rope_parameters": INTERLEAVED}
    return tiny_models._sizes(setup.kv_heads) | own


def randomize(model, setup):
    """As the other tiny targets. It never says a special token. Returns the head's weights."""
    for name, weight in model.requires_grad_(False).named_parameters():
        if weight.ndim == 1:
            weight.add_(0.1 * torch.randn_like(weight))
            continue
        inputs = weight[0].numel() if "patch_embed" in name else weight.shape[-1]
        gain = 1.7 if "down" in name else 1.2
        if "experts.down" in name:  # rounding can flip a route
            gain *= 0.5 if setup.dtype == "float32" else 0.03
        weight.normal_(std=gain / inputs**0.5)
    embedding = model.get_input_embeddings().weight.normal_()
    model.lm_head.weight.zero_()[:VOCAB] = embedding[torch.randperm(VOCAB)] / WIDTH**0.5
    return model.lm_head.weight


def save_processor(folder):
    tiny_models._save_tokenizer(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": list(SPECIAL)})
    images, videos = Qwen2VLImageProcessor(**PICTURES), Qwen3VLVideoProcessor(**PICTURES)
    template = chat_template(*SPECIAL[:3])
    Qwen3VLProcessor(images, tokenizer, videos, chat_template=template).save_pretrained(folder)


def save_draft(folder, head, setup):
    tiny_models._save_eagle3(folder, head, setup.kv_heads, keen=False)
    rotary = DRAFT_ROTARY.get(setup.variant, ROTARY)
    change_config(folder, rope_parameters=rotary, vocab_size=len(head))
    return folder


def build(folder, setup, model_type="qwen3_vl", **text):
    torch.manual_seed(0)
    target = folder / "target"
    encoder = ENCODER | ({"hidden_size": 128} if setup.variant == "mrope" else {})
    parts = {"text_config": text_sizes(setup) | text, "vision_config": encoder}
    config = AutoConfig.for_model(model_type, **parts, **TOKEN_IDS)
    model = AutoModelForImageTextToText.from_config(config)
    head = randomize(model, setup)
    save_processor(target)
    model.save_pretrained(target)
    return target, save_draft(folder / "draft", head, setup)
