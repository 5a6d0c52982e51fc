"""A config's rotary parameters. Models are trained with transformers' reading of them."""

import math
from collections.abc import Mapping
from typing import Any

Rotary = Mapping[str, Any]

# YaRN leaves alone the dimensions that turn this often over the original context, and fully
# stretches those that turn this seldom.
_TURNS = {"beta_fast": 32, "beta_slow": 1}
_ORIGINAL = "original_max_position_embeddings"


def rotary_kind(parameters: Rotary | None) -> str:
    parameters = parameters or {}
    return parameters.get("rope_type", parameters.get("type", "default"))


def rotary_is_extensible(parameters: Rotary | None) -> bool:
    """Whether the table can be made longer, with the same rows at its start."""
    return rotary_kind(parameters) in ("default", "llama3", "mrope", "linear", "yarn")


def yarn_turns(parameters: Rotary, times: int) -> dict[str, float]:
    """With these, an original context so many times as long gives the same frequencies."""
    return {key: (parameters.get(key) or usual) * times for key, usual in _TURNS.items()}


def yarn_reaching(parameters: Rotary, context: int) -> dict[str, Any]:
    """The host's table has the original context times the factor, whatever else the config says."""
    times = math.ceil(context / (parameters[_ORIGINAL] * parameters["factor"]))
    return {**parameters, **yarn_turns(parameters, times), _ORIGINAL: parameters[_ORIGINAL] * times}


def yarn_as_trained(parameters: Rotary, is_latent: bool) -> dict[str, Any]:
    """Spelt so that both hosts read it as transformers does.

    vllm-ascend has another default for `truncate`. vLLM 0.23 has another name for the gain of
    attention, and the table for MLA knows that gain only as the ratio of two others.
    """
    own, factor = {"truncate": True, **parameters}, parameters["factor"]
    gain, scale, of_all = map(own.get, ("attention_factor", "mscale", "mscale_all_dim"))
    if is_latent:
        if gain is not None and factor > 1:
            own["mscale"] = (gain * _gain(factor, of_all or 0) - 1) / (_gain(factor) - 1)
        return own
    if gain is None and scale and of_all:
        gain = _gain(factor, scale) / _gain(factor, of_all)
    if gain is not None:
        own |= {"attn_factor": gain / _gain(factor), "apply_yarn_scaling": True}
    return own


def _gain(factor: float, scale: float = 1) -> float:
    return 1 + 0.1 * scale * math.log(max(factor, 1))
