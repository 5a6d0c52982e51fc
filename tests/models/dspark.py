"""A DSpark draft in DeepSeek's dense format, for the tiny Qwen3. Its weights are random."""

import json

import torch
from safetensors.torch import save_file

from ascend_spec.reference.tiny_models import HEAD, HEADS, WIDTH, _random, _random_layer

BLOCK, RANK = 4, 16


def save_draft(folder, target):
    torch.manual_seed(0)
    config = json.loads((target / "config.json").read_text())
    config.pop("layer_types", None)
    config |= {"architectures": ["Qwen3DSparkModel"], "num_hidden_layers": 1, "block_size": BLOCK}
    config |= {"mask_token_id": 1, "target_layer_ids": [0, 1], "markov_rank": RANK}
    layer = _random_layer(HEADS, config["num_key_value_heads"])
    layer |= {f"self_attn.{name}_norm.weight": torch.ones(HEAD) for name in "qk"}
    layer["input_layernorm.weight"] = torch.ones(WIDTH)
    weights = {f"layers.0.{name}": tensor for name, tensor in layer.items()}
    weights |= {f"{name}.weight": torch.ones(WIDTH) for name in ("hidden_norm", "norm")}
    weights["fc.weight"] = _random(WIDTH, 2 * WIDTH)
    for name in ("markov_w1", "markov_w2"):
        weights[f"markov_head.{name}.weight"] = _random(config["vocab_size"], RANK)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    return folder
