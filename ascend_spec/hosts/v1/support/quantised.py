"""Quantised targets. Only a rotated one asks anything of the draft."""

from collections.abc import Iterator
from pathlib import Path

from vllm.config import VllmConfig
from vllm.logger import logger

from ascend_spec.hosts.common import pair, rotated
from ascend_spec.hosts.common.support import Rule


def refusals(config: VllmConfig) -> Iterator[Rule]:
    if not (rotation := rotated.rotation(config)):
        return
    path = Path(config.model_config.model) / rotation
    yield (  # the host's get_rotation_path makes the same path, and the draft's loading opens it
        not path.is_file(),
        f"a QuaRot target whose rotation is not at {path}: download the whole model, and give its "
        "folder",
    )


def warn_in_worker(config: VllmConfig) -> None:
    """The limits cannot see a pickle, or a draft on a hub."""
    tensors = pair.pair_of(config, with_weights=True).tensors if rotated.rotation(config) else {}
    if tensors and "lm_head.weight" not in tensors:
        logger.warning(
            "The draft has no head of its own, and a QuaRot target's head is rotated, so few "
            "drafts will be accepted. Copy lm_head.weight into it from the unquantised target."
        )
