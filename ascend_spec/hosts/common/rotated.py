"""An EAGLE3 draft of a QuaRot target. The host undoes the rotation in the weights of `fc`.

A norm ahead of `fc` is blind to a rotation, but its weights are not. So they move into `fc` first.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor
from vllm.config import VllmConfig

from ascend_spec.checkpoint.files import read_tensors
from ascend_spec.checkpoint.quantised import rotation_file

Weights = Iterable[tuple[str, Tensor]]
_STATES_THAT_THE_HOST_TURNS_BACK = 3


def rotation(config: VllmConfig) -> str | None:
    """Only the states that EAGLE3 reads have to be turned back."""
    if getattr(config.speculative_config, "method", None) != "eagle3":
        return None
    return rotation_file(getattr(config.quant_config, "quant_description", None) or {})


def limits(config: VllmConfig) -> Iterator[tuple[object, str]]:
    if not rotation(config):
        return
    draft = config.speculative_config.draft_model_config
    tensors = read_tensors(Path(draft.model), pickles=False)  # none if they are yet to be fetched
    yield (
        tensors and "lm_head.weight" not in tensors,
        "a QuaRot target with a draft that has no lm_head, and would borrow the rotated one",
    )
    options = vars(draft.hf_config) | (getattr(draft.hf_config, "eagle_config", None) or {})
    layer_ids = options.get("eagle_aux_hidden_state_layer_ids")
    yield (
        (options.get("norm_before_fc") and options.get("fc_norm"))
        or not options.get("use_aux_hidden_state", True)
        or (layer_ids and len(layer_ids) != _STATES_THAT_THE_HOST_TURNS_BACK),
        "a QuaRot target, unless the draft feeds three of its states through one norm at most into "
        "fc, in whose weights the host undoes the rotation",
    )


def with_norms_in_fc(weights: Weights) -> Weights:
    stored = dict(weights)
    whole, by_state = (
        [name for name in sorted(stored) if part in name] for part in ("input_norm.", "fc_norm.")
    )
    if bool(whole) != bool(
        by_state
    ):  # after the first of two, the states are no longer just turned
        (fc,) = (name for name in stored if name.endswith("fc.weight"))
        gains = torch.cat([stored[name] for name in whole or by_state]).float()
        stored[fc] = (stored[fc].float() * gains).to(stored[fc].dtype)
        stored |= {name: torch.ones_like(stored[name]) for name in whole or by_state}
    return stored.items()
