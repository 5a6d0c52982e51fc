"""The names of a large checkpoint's tensors, from whichever list of them is at hand."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ascend_spec.checkpoint.files import read_object
from ascend_spec.checkpoint.quantised import DESCRIPTION

INDEX = "model.safetensors.index.json"
LISTS = (INDEX, DESCRIPTION)


def listed_names(read: Callable[[str], Mapping[str, Any] | None]) -> Collection[str]:
    """`read` gives a JSON file by its name, or None. The result is empty if there is no list."""
    return (read(INDEX) or {}).get("weight_map") or [
        name for name in read(DESCRIPTION) or () if name.endswith(".weight")
    ]


def stored_names(folder: Path) -> Collection[str]:
    """From the shards that vLLM would load. Until they are all here, from a list."""

    def read(name: str) -> dict[str, Any] | None:
        return read_object(folder / name) if (folder / name).exists() else None

    loaded = set((read(INDEX) or {}).get("weight_map", {}).values())
    shards = [folder / name for name in loaded] or list(folder.glob("*.safetensors"))
    with suppress(SafetensorError, OSError):
        if names := [name for shard in shards for name in _names_in(shard)]:
            return names
    return listed_names(read)


def _names_in(shard: Path) -> list[str]:
    with safe_open(shard, "pt") as file:
        return file.keys()
