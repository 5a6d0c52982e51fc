"""Qwen3-Omni's rotary positions are transformers', for items from vLLM's own processor."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.harness.engine import run_in_child
from tests.harness.images import WithImages

SOUND = "<|audio_start|><|audio_pad|><|audio_end|>"
IMAGE, VIDEO = (f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ("image", "video"))
# Each has a prompt, whether its video has a sound, and what vLLM's own count makes of it.
PROMPTS = {
    "a sound": (f"a{SOUND}bc", False, "right"),
    "a sound at the end": (f"a{SOUND}", False, "dies"),
    "an image": (f"a{IMAGE}bc", False, "wrong"),
    "a video": (f"a{VIDEO}bc", False, "wrong"),
    "a video with its sound": (f"a{VIDEO}bc", True, "wrong"),
    "all three in a row": (f"{SOUND}{VIDEO}{IMAGE}", False, "dies"),
}


def _processed(processor, text, video_has_sound):
    from vllm.multimodal.inputs import MultiModalFeatureSpec

    frames = np.zeros((4, 64, 96, 3), dtype=np.uint8)
    media = {"image": [frames[0]]} if IMAGE in text else {}
    media |= {"video": [frames]} if VIDEO in text else {}
    if SOUND in text or video_has_sound:
        media["audio"] = [(np.zeros(30_000, dtype=np.float32), 16_000)]
    inputs = processor(
        text,
        mm_items=processor.info.parse_mm_data(media),
        hf_processor_mm_kwargs={"use_audio_in_video": True} if video_has_sound else {},
    )
    features = [
        MultiModalFeatureSpec(inputs["mm_kwargs"][kind][0], kind, kind, places[0])
        for kind, places in inputs["mm_placeholders"].items()
    ]
    return inputs["prompt_token_ids"], features


def _of_transformers(config, tokens, features, video_has_sound):
    from transformers import Qwen3OmniMoeThinkerForConditionalGeneration as Thinker

    with torch.device("meta"):
        thinker = Thinker(config)
    sizes = {name: own.data[None] for each in features for name, own in each.data.items()}
    ids = torch.tensor([tokens])
    positions, ahead = thinker.get_rope_index(
        ids,
        sizes.get("image_grid_thw"),
        sizes.get("video_grid_thw"),
        torch.ones_like(ids),
        video_has_sound,
        sizes.get("audio_feature_lengths"),
        sizes.get("second_per_grid_ts"),
    )
    return positions[:, 0].tolist(), ahead.item()


def _verdict(count, expected, *arguments):
    try:
        positions, ahead = count(*arguments)
    except RuntimeError as error:
        return "dies" if "length mismatch" in str(error) else str(error)
    return "right" if (positions.tolist(), ahead) == expected else "wrong"


def _verdicts(target):
    """Ours and the host's. Counting needs no weights."""
    from vllm.config import ModelConfig
    from vllm.model_executor.models import qwen3_omni_moe_thinker
    from vllm.multimodal import MULTIMODAL_REGISTRY
    from vllm.multimodal.cache import MultiModalProcessorOnlyCache

    from ascend_spec.hosts.v1.fixes.multimodal import omni_positions

    config = ModelConfig(target)
    cache = MultiModalProcessorOnlyCache(config)
    processor, found = MULTIMODAL_REGISTRY.create_processor(config, cache=cache), {}
    kind = qwen3_omni_moe_thinker.Qwen3OmniMoeThinkerForConditionalGeneration
    ours, stock = object.__new__(kind), object.__new__(kind)
    ours.config = stock.config = thinker = config.hf_config.thinker_config
    omni_positions.apply_to_models(SimpleNamespace(get_model=lambda: ours))
    for name, (text, video_has_sound, _) in PROMPTS.items():
        prompt = _processed(processor, text, video_has_sound)
        expected = _of_transformers(thinker, *prompt, video_has_sound)
        found[name] = [
            _verdict(model.get_mrope_input_positions, expected, *prompt) for model in (ours, stock)
        ]
    return found


@pytest.mark.slow
def test_sounds_images_and_videos_stand_where_transformers_puts_them(tiny_pair):
    target, _ = tiny_pair(WithImages(family="qwen3_omni"))
    expected = {name: ["right", stock] for name, (*_, stock) in PROMPTS.items()}
    assert run_in_child(_verdicts, str(target)) == expected
