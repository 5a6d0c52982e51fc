"""The tiny draft, saved again as other trainers would, or with something wrong."""

import json

import torch
from safetensors.torch import load_file, save_file

from tests.models.as_published import LAYER_IDS


def load(draft):
    """With nothing that is SpecForge's own."""
    config = json.loads((draft / "config.json").read_text())
    weights = load_file(draft / "model.safetensors")
    if weights.pop("t2d", None) is not None:
        config[LAYER_IDS] = config.pop("eagle_config")[LAYER_IDS]
    return config, weights


def save(folder, config, weights, pickled=False):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if pickled:
        torch.save(weights, folder / "pytorch_model.bin")
    else:
        save_file({name: w.clone() for name, w in weights.items()}, folder / "model.safetensors")
    return folder


def as_speculators(config, weights, **keys):
    layer = {k: v for k, v in config.items() if k not in ("draft_vocab_size", LAYER_IDS)}
    config = {
        "architectures": ["Eagle3Speculator"],
        "speculators_model_type": "eagle3",
        "speculators_config": {
            "proposal_methods": [{"speculative_tokens": 3}],
            "verifier": {"name_or_path": "target"},
        },
        "transformer_layer_config": layer,
        "draft_vocab_size": config["draft_vocab_size"],
        LAYER_IDS: config[LAYER_IDS],
        "norm_before_residual": False,
    }
    return config | keys, {n.replace("midlayer", "layers.0"): w for n, w in weights.items()}
