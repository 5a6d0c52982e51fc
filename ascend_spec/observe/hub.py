"""Finds a model's files, in a folder or on the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import snapshot_download

from ascend_spec.observe.runs import CouldNotRun

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


def locate(name: str, weights: bool) -> Path:
    if Path(name).is_dir():
        return Path(name)
    if Path(name).exists():
        raise CouldNotRun(f"{name} is a file: name the folder that holds config.json.")
    try:
        folder = Path(snapshot_download(name, allow_patterns=["config.json"]))
        for pattern in _WEIGHTS if weights else ():
            if any(Path(snapshot_download(name, allow_patterns=[pattern])).glob(pattern)):
                break
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise CouldNotRun(f"{name} is no folder, and the hub does not have it: {reason}") from None
    return folder
