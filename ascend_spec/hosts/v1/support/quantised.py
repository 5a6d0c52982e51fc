"""Quantised targets. Only a rotated one asks anything of the draft."""

from collections.abc import Iterator
from pathlib import Path

from vllm.config import VllmConfig
from vllm.logger import logger

from ascend_spec.checkpoint.files import read_tensors
from ascend_spec.checkpoint.quantised import rotation_file
from ascend_spec.hosts.common import pair
from ascend_spec.hosts.common.support import Rule

_STATES_THAT_THE_HOST_TURNS_BACK = 3


def _rotation(config: VllmConfig) -> str | None:
    """Only the states that EAGLE3 reads have to be turned back."""
    is_eagle3 = getattr(config.speculative_config, "method", None) == "eagle3"
    return (
        rotation_file(getattr(config.quant_config, "quant_description", {})) if is_eagle3 else None
    )


def refusals(config: VllmConfig) -> Iterator[Rule]:
    if not (rotation := _rotation(config)):
        return
    path = Path(config.model_config.model) / rotation
    yield (  # the host's get_rotation_path makes the same path, and the draft's loading opens it
        not path.is_file(),
        f"a QuaRot target whose rotation is not at {path}: download the whole model, and give its "
        "folder",
    )


def limits(config: VllmConfig) -> Iterator[Rule]:
    if not _rotation(config):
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
        options.get("norm_before_fc")
        or options.get("fc_norm")
        or not options.get("use_aux_hidden_state", True)
        or (layer_ids and len(layer_ids) != _STATES_THAT_THE_HOST_TURNS_BACK),
        "a QuaRot target, unless the draft feeds three of its states straight into fc, in whose "
        "weights the host undoes the rotation",
    )


def warn_in_worker(config: VllmConfig) -> None:
    """The limits cannot see a pickle, or a draft on a hub."""
    tensors = pair.pair_of(config, with_weights=True).tensors if _rotation(config) else {}
    if tensors and "lm_head.weight" not in tensors:
        logger.warning(
            "The draft has no head of its own, and a QuaRot target's head is rotated, so few "
            "drafts will be accepted. Copy lm_head.weight into it from the unquantised target."
        )
