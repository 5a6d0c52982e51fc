"""Reads configs and tensor headers. Of a pickle, it loads tensors and nothing else."""

import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor


class UnreadableCheckpoint(ValueError):
    pass


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    read: Callable[[], Tensor]  # a view of the file, as far as its format allows


def read_config(folder: Path) -> dict[str, Any]:
    return read_object(folder / "config.json")


def read_object(path: Path) -> dict[str, Any]:
    """As strictly as transformers does, so that what passes here loads there."""
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise UnreadableCheckpoint(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UnreadableCheckpoint(f"{path} must be JSON, in UTF-8 with no BOM: {error}") from None
    if not isinstance(config, dict):
        raise UnreadableCheckpoint(f"{path} must hold a JSON object")
    return config


def read_tensors(folder: Path, pickles: bool = True) -> dict[str, Stored]:
    """By the names that vLLM gives them."""
    found: dict[str, Stored] = {}
    paths = sorted(folder.glob("*.safetensors"))
    if pickles and not paths:
        paths = sorted(folder.glob("pytorch_model*.bin")) or sorted(folder.glob("*.pt"))
    for path in paths:
        found |= _from_safetensors(path) if path.suffix == ".safetensors" else _from_pickle(path)
    return {name.replace("midlayer.", "layers.0."): stored for name, stored in found.items()}


def _from_safetensors(path: Path) -> dict[str, Stored]:
    def read(name: str) -> Tensor:
        with safe_open(path, "pt") as file:
            return file.get_tensor(name)

    try:
        with safe_open(path, "pt") as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise UnreadableCheckpoint(
            f"{path} is not a whole safetensors file ({error}). Download it again; a Git clone "
            "needs `git lfs pull`."
        ) from None
    return {name: Stored(shape, partial(read, name)) for name, shape in shapes.items()}


def _from_pickle(path: Path) -> dict[str, Stored]:
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError):
        raise UnreadableCheckpoint(
            f"{path} is damaged, or holds more than tensors. It was not run. Export the weights "
            "as safetensors."
        ) from None
    if not isinstance(loaded, dict) or not all(map(torch.is_tensor, loaded.values())):
        raise UnreadableCheckpoint(f"{path} is not a flat dictionary of tensors: export the model.")
    return {name: Stored(tuple(value.shape), value.detach) for name, value in loaded.items()}
