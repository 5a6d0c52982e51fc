"""The part of a multimodal checkpoint that writes text, where transformers does not find it."""

from pathlib import Path

import torch
import transformers
from transformers import PretrainedConfig, PreTrainedModel

from ascend_spec.checkpoint.quantised import read_description


def load_text_part(folder: Path) -> PreTrainedModel | None:
    """None for any other checkpoint."""
    stored, _ = PretrainedConfig.get_config_dict(folder)
    if (kind := stored.get("model_type")) not in ("qwen3_omni_moe", "kimi_k25"):
        return None
    if read_description(folder):
        raise ValueError(f"it takes a {kind} target only with float weights")
    if kind == "qwen3_omni_moe":
        thinker = transformers.Qwen3OmniMoeThinkerForConditionalGeneration
        return thinker.from_pretrained(folder, dtype=torch.float32)
    return transformers.DeepseekV3ForCausalLM.from_pretrained(
        folder,
        config=transformers.DeepseekV3Config(**stored["text_config"]),
        key_mapping={r"^language_model\.": ""},
        dtype=torch.float32,
    )
