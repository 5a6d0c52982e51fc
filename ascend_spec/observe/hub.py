"""Finds a model's files: in a folder, or on the hub that vLLM would ask."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path

from huggingface_hub import constants

from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.common import adapter
from ascend_spec.observe.runs import CouldNotRun

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_WITH_WEIGHTS = ["*.json"]  # a large model's shards have an index


def locate(name: str, weights: bool, also: Sequence[str] = ()) -> Path:
    """`also` names further files to fetch, if the model has them."""
    if Path(name).is_dir():
        return Path(name)
    if Path(name).exists():
        raise CouldNotRun(f"{name} is a file: name the folder that holds config.json.")
    folder = _download(name, ["config.json", *also])
    for pattern in _WEIGHTS if weights else ():
        if any(_download(name, [pattern, *_WITH_WEIGHTS]).glob(pattern)):
            break
    return folder


def _uses_modelscope() -> bool:
    """As the installed vLLM reads it. Importing that would take seconds."""
    value = os.environ.get("VLLM_USE_MODELSCOPE", "").lower()
    with suppress(UnsupportedSetup):
        if adapter.release() == "0.23.0":
            return value == "true"
    return value.strip() in ("1", "true")


def _download(name: str, patterns: list[str]) -> Path:
    on_modelscope = _uses_modelscope()
    hub = "ModelScope" if on_modelscope else "the Hugging Face Hub"
    try:
        client = importlib.import_module("modelscope" if on_modelscope else "huggingface_hub")
        with redirect_stdout(sys.stderr):  # our own output may be JSON
            offline = {"local_files_only": constants.HF_HUB_OFFLINE}  # vLLM tells either hub
            return Path(client.snapshot_download(name, allow_patterns=patterns, **offline))
    except ModuleNotFoundError as error:
        raise CouldNotRun(f"{name} is no folder. To ask {hub}, install {error.name}.") from None
    except Exception as error:  # ModelScope's errors have no other base class
        reason = str(error).strip().partition("\n")[0]
        raise CouldNotRun(f"{name} is no folder, and {hub} does not have it: {reason}") from None
