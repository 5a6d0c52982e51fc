"""Qwen3-Omni's image tokens get each other's rotary positions, with or without a draft.

vLLM takes an image's offset for that of the token which opens it, but it is that of the first
patch. So every patch gets the position of the one before. Audio and video are left as they are.
"""

from collections.abc import Callable, Iterator

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeThinkerForConditionalGeneration.get_mrope_input_positions": "3b445e8e",
    "vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeThinkerMultiModalProcessor._get_prompt_updates": "6f60ac39",
}

_Feature = tuple[int, str, object]  # its offset, its modality and its sizes


def is_needed(runner: Runner) -> bool:
    return runner.model_config.hf_config.model_type == "qwen3_omni_moe"


def apply_to_models(runner: Runner) -> None:
    around(runner.get_model(), "iter_mm_features", _from_the_opening_token)


def _from_the_opening_token(
    stock: Callable[[object], Iterator[_Feature]], features: object
) -> Iterator[_Feature]:
    for offset, modality, sizes in stock(features):
        yield max(offset - (modality == "image"), 0), modality, sizes
