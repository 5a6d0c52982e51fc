"""What a ModelSlim checkpoint, the quantised format of vllm-ascend, says of itself."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ascend_spec.checkpoint.files import UnreadableCheckpoint

DESCRIPTION = "quant_model_description.json"


def read_description(folder: Path) -> dict[str, Any]:
    """Each tensor's type by name, and a few settings. It is empty for a float checkpoint."""
    path = folder / DESCRIPTION
    try:
        description = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise UnreadableCheckpoint(f"{path} must be JSON, in UTF-8 with no BOM: {error}") from None
    if not isinstance(description, dict):
        raise UnreadableCheckpoint(f"{path} must hold a JSON object")
    return description


def rotation_file(description: Mapping[str, Any]) -> str | None:
    """Of a QuaRot model, whose residual stream is the original's times an orthogonal matrix."""
    quarot = description.get("optional", {}).get("quarot", {})
    return quarot.get("rotation_map", {}).get("global_rotation")
