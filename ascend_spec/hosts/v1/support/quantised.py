"""Quantised targets. Only a rotated one asks anything of the draft."""

from collections.abc import Iterator
from pathlib import Path

from vllm.config import VllmConfig

from ascend_spec.checkpoint.files import read_tensors
from ascend_spec.checkpoint.quantised import rotation_file
from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.common import pair
from ascend_spec.hosts.v1.support import Rule

_STATES_THAT_THE_HOST_TURNS_BACK = 3


def rules(config: VllmConfig) -> Iterator[Rule]:
    rotation = rotation_file(getattr(config.quant_config, "quant_description", {}))
    if not rotation or config.speculative_config.method != "eagle3":
        return
    path = Path(config.model_config.model) / rotation
    yield (
        not path.is_file(),
        f"a QuaRot target whose rotation is not at {path}: download the whole model, and give its "
        "folder",
    )
    draft = config.speculative_config.draft_model_config
    tensors = read_tensors(Path(draft.model), pickles=False)  # none if they are yet to be fetched
    yield (
        tensors and "lm_head.weight" not in tensors,
        "a QuaRot target with a draft that has no lm_head: it would borrow the rotated one. Use a "
        "draft with its own, or a target that is not rotated",
    )
    options = vars(draft.hf_config) | (getattr(draft.hf_config, "eagle_config", None) or {})
    layer_ids = options.get("eagle_aux_hidden_state_layer_ids")
    yield (
        options.get("norm_before_fc")
        or options.get("fc_norm")
        or not options.get("use_aux_hidden_state", True)
        or (layer_ids and len(layer_ids) != _STATES_THAT_THE_HOST_TURNS_BACK),
        "a QuaRot target, unless the draft feeds three of its states straight into fc: the host "
        "undoes the rotation in fc's weights. Use another draft, or a target that is not rotated",
    )


def check_in_worker(config: VllmConfig) -> None:
    """The rules above cannot see a pickle, or a draft on a hub."""
    rotation = rotation_file(getattr(config.quant_config, "quant_description", {}))
    if not rotation or config.speculative_config.method != "eagle3":
        return
    tensors = pair.pair_of(config, with_weights=True).tensors
    if tensors and "lm_head.weight" not in tensors:
        raise UnsupportedSetup(
            "The draft has no head of its own, and a QuaRot target's head is rotated. Copy "
            "lm_head.weight into the draft from the unquantised target."
        )
