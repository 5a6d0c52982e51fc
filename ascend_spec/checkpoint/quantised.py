"""What a ModelSlim checkpoint, the quantised format of vllm-ascend, says of itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ascend_spec.checkpoint.files import read_object

DESCRIPTION = "quant_model_description.json"


def read_description(folder: Path) -> dict[str, Any]:
    """Each tensor's type by name, and a few settings. It is empty for a float checkpoint."""
    path = folder / DESCRIPTION
    return read_object(path) if path.exists() else {}


def rotation_file(description: Mapping[str, Any]) -> str | None:
    """Of a QuaRot model, whose residual stream is the original's times an orthogonal matrix."""
    quarot = description.get("optional", {}).get("quarot", {})
    return quarot.get("rotation_map", {}).get("global_rotation")


def is_rotated(description: Mapping[str, Any]) -> bool:
    """GLM-5's checkpoints have a key of their own for it."""
    return "quarot" in description.get("optional", {}) or bool(description.get("is_rot_used"))
