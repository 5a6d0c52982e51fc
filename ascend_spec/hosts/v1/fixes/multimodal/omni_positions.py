"""Qwen3-Omni's images and videos get wrong rotary positions, with or without a draft.

vLLM takes an item's offset for that of the token which opens it, but it is one further. So every
patch gets the position of the one before, and an item at a prompt's end or straight before another
kills the engine, even a sound. Here the positions are counted as in transformers.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v1.host_types import Runner

if TYPE_CHECKING:
    from vllm.model_executor.models.qwen3_omni_moe_thinker import (
        Qwen3OmniMoeThinkerForConditionalGeneration as Thinker,
    )

RELIES_ON = (
    "vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeThinkerForConditionalGeneration.get_mrope_input_positions",
    "vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeThinkerForConditionalGeneration.iter_mm_features",
    "vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeThinkerMultiModalProcessor._get_prompt_updates",
    "vllm.model_executor.models.qwen3_omni_moe_thinker:Qwen3OmniMoeThinkerMultiModalProcessor.get_updates_use_audio_in_video",
)

is_needed = traits.is_omni


def apply_to_models(runner: Runner) -> None:
    model = runner.get_model()
    model.get_mrope_input_positions = partial(prompt_positions, model)


def prompt_positions(
    model: "Thinker", input_tokens: list[int], mm_features: list[object]
) -> tuple[Tensor, int]:
    """[3, tokens], and what to add to the index of a later token."""
    positions = torch.arange(len(input_tokens)).repeat(3, 1)
    for first, modality, sizes in model.iter_mm_features(mm_features):  # type: ignore[arg-type]
        if modality == "audio":  # it counts on as text does
            continue
        own = _of_patches(sizes)
        if sizes.get("use_audio_in_video"):  # its offset is that of the token which opens the sound
            first += 1
            mixed = input_tokens[first : input_tokens.index(model.config.audio_end_token_id, first)]
            own = _with_sound(own, torch.tensor(mixed) == model.config.audio_token_id)
        end = first + own.shape[1]
        positions[:, first:end] = positions[0, first] + own
        positions[:, end:] = positions[:, end - 1].max() + 1 + torch.arange(len(input_tokens) - end)
    return positions, int(positions.max()) + 1 - len(input_tokens)


def _of_patches(sizes: dict[str, Any]) -> Tensor:
    times = (torch.arange(sizes["grid_t"], dtype=torch.float64) * sizes["t_factor"]).long()
    return torch.cartesian_prod(times, *(torch.arange(sizes[f"grid_{x}"]) for x in "hw")).T


def _with_sound(patches: Tensor, is_sound: Tensor) -> Tensor:
    """A video's sound lies among its patches, and both count from the same start."""
    positions = (is_sound.cumsum(0) - 1).repeat(3, 1)
    positions[:, ~is_sound] = patches
    return positions
