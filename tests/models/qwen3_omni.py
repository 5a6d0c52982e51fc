"""Qwen3-Omni's thinker, which is the part that writes text, with an EAGLE3 draft."""

import torch
from transformers import (
    AutoTokenizer,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
    Qwen3OmniMoeConfig,
    Qwen3OmniMoeProcessor,
    Qwen3OmniMoeThinkerForConditionalGeneration,
    WhisperFeatureExtractor,
)

from ascend_spec.reference import tiny_models
from ascend_spec.reference.tiny_models import WIDTH
from tests.models import qwen3_vl
from tests.models.experts import change_weights
from tests.models.qwen3_vl_moe import ROUTING

AUDIO = {
    "audio_bos_token": "<|audio_start|>",
    "audio_eos_token": "<|audio_end|>",
    "audio_token": "<|audio_pad|>",
}
VISION = ("vision_bos_token", "vision_eos_token", "image_token", "video_token")
AUDIO_IDS = ("audio_start_token_id", "audio_end_token_id", "audio_token_id")
AUDIO_ENCODER = {
    "encoder_layers": 1,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "d_model": 128,
    "output_dim": WIDTH,
    "downsample_hidden_size": 4,
    "n_window": 50,
}


def build(folder, setup):
    torch.manual_seed(0)
    target, text = folder / "target", qwen3_vl.text_sizes(setup) | ROUTING
    ids = qwen3_vl.TOKEN_IDS | {name: text["vocab_size"] + i for i, name in enumerate(AUDIO_IDS)}
    text["vocab_size"] += len(AUDIO)
    encoder = qwen3_vl.ENCODER | {"image_size": 4 * qwen3_vl.PATCH, "apply_vit_abs_pos_embed": True}
    parts = {"text_config": text, "vision_config": encoder, "audio_config": AUDIO_ENCODER}
    config = Qwen3OmniMoeConfig(thinker_config=parts | ids, enable_audio_output=False)
    thinker = Qwen3OmniMoeThinkerForConditionalGeneration(config.thinker_config)
    head = qwen3_vl.randomize(thinker, setup)
    _save_processor(target)
    thinker.save_pretrained(target)
    change_weights(target, _under_the_thinker)
    config.architectures = ["Qwen3OmniMoeForConditionalGeneration"]
    config.save_pretrained(target)
    return target, qwen3_vl.save_draft(folder / "draft", head, setup)


def _under_the_thinker(weights):
    for name in list(weights):
        weights[f"thinker.{name}"] = weights.pop(name)


def _save_processor(folder):
    tiny_models._save_tokenizer(folder)
    special = dict(zip(VISION, qwen3_vl.SPECIAL, strict=True)) | AUDIO
    tokenizer = AutoTokenizer.from_pretrained(folder, extra_special_tokens=special)
    Qwen3OmniMoeProcessor(
        Qwen2VLImageProcessor(**qwen3_vl.PICTURES),
        Qwen2VLVideoProcessor(**qwen3_vl.PICTURES),
        WhisperFeatureExtractor(feature_size=128, chunk_length=2),
        tokenizer,
        chat_template=qwen3_vl.chat_template(*qwen3_vl.SPECIAL[:3]),
    ).save_pretrained(folder)
