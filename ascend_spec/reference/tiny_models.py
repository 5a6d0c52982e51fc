"""Tiny target and draft pairs, built so that a comparison can fail.

The target maps a token to a fixed successor, disturbed by random layers. Each draft carries its
own token through to the head, so it is right often enough to give every accepted count. It also
attends at random, so its logits move with every key.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    LlamaConfig,
    PretrainedConfig,
    PreTrainedTokenizerFast,
)

WIDTH = HEAD = 128
HEADS = 4
VOCAB, DRAFT_VOCAB = 257, 240  # every byte, and an end token
EOS = 256
THINK, END_THINK = 254, 255  # these take the places of two bytes


def _sizes(kv_heads: int) -> dict[str, Any]:
    return {
        "vocab_size": VOCAB,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "head_dim": HEAD,
        "num_attention_heads": HEADS,
        "num_key_value_heads": kv_heads,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": EOS,
    }


def _random(rows: int, columns: int, gain: float = 1.0) -> Tensor:
    return torch.randn(rows, columns) * gain / columns**0.5


def _save_tokenizer(folder: Path) -> None:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    alphabet[THINK], alphabet[END_THINK] = "<think>", "</think>"
    tokenizer = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>")
    wrapped.save_pretrained(folder)


def _save_target(folder: Path, family: str, kv_heads: int, max_positions: int) -> Tensor:
    sizes = _sizes(kv_heads) | {"num_hidden_layers": 3, "max_position_embeddings": max_positions}
    if family == "qwen2":  # its heads must add up to the hidden size
        sizes["num_attention_heads"] = 1
    return save_random_model(folder, AutoConfig.for_model(family, **sizes))


def save_random_model(folder: Path, config: PretrainedConfig) -> Tensor:
    """With the tokenizer. Returns the head's weights."""
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        if weight.ndim >= 2:  # a third dimension is that of the experts
            rows, gain = weight.numel() // weight.shape[-1], 1.7 if "down" in name else 1.2
            weight.copy_(_random(rows, weight.shape[-1], gain).view_as(weight))
        else:
            weight.add_(0.1 * torch.randn_like(weight))
    embedding = model.model.embed_tokens.weight.normal_()
    model.lm_head.weight.copy_(embedding[torch.randperm(VOCAB)] / WIDTH**0.5)
    model.save_pretrained(folder)
    _save_tokenizer(folder)
    return model.lm_head.weight


def _save_eagle3(folder: Path, target_head: Tensor, kv_heads: int, keen: bool) -> None:
    q, o = _random(HEADS * HEAD, 2 * WIDTH), _random(WIDTH, HEADS * HEAD, gain=3)
    k, v = _random(kv_heads * HEAD, 2 * WIDTH), _random(kv_heads * HEAD, 2 * WIDTH, gain=0.3)
    q[:HEAD] = k[:HEAD]
    v[:HEAD, :WIDTH] += torch.eye(WIDTH)
    v[HEAD:] *= 12 if keen else 1
    o[:, :HEAD] = 4 * torch.eye(WIDTH)
    vocab = torch.randperm(VOCAB)[:DRAFT_VOCAB].sort().values
    layer = {f"self_attn.{x}_proj": w for x, w in zip("qkvo", (q, k, v, o), strict=True)}
    layer |= {f"mlp.{x}_proj": _random(WIDTH, WIDTH) for x in ("gate", "up", "down")}
    for norm in ("input_layernorm", "hidden_norm", "post_attention_layernorm"):
        layer[norm] = 1 + 0.1 * torch.randn(WIDTH)
    weights = {f"midlayer.{name}.weight": weight for name, weight in layer.items()}
    weights["fc.weight"] = _random(WIDTH, 3 * WIDTH, gain=0.5)
    weights["norm.weight"] = 1 + 0.1 * torch.randn(WIDTH)
    weights["lm_head.weight"] = target_head[vocab]
    weights["d2t"] = vocab - torch.arange(DRAFT_VOCAB)
    LlamaConfig(
        architectures=["LlamaForCausalLMEagle3"],
        num_hidden_layers=1,
        max_position_embeddings=128,  # shorter than the context, as in published drafts
        draft_vocab_size=DRAFT_VOCAB,
        rope_parameters={"rope_type": "default", "rope_theta": 2.0 if keen else 10000.0},
        eagle_aux_hidden_state_layer_ids=[0, 1, 2],
        **_sizes(kv_heads),
    ).save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")


def _random_layer(heads: int, kv_heads: int) -> dict[str, Tensor]:
    shapes = {"q": (heads * HEAD, WIDTH), "o": (WIDTH, heads * HEAD)}
    shapes |= dict.fromkeys("kv", (kv_heads * HEAD, WIDTH))
    layer = {f"self_attn.{x}_proj.weight": _random(*shape) for x, shape in shapes.items()}
    layer |= {f"mlp.{x}_proj.weight": _random(WIDTH, WIDTH, 0.5) for x in ("gate", "up", "down")}
    for norm in ("input_layernorm", "post_attention_layernorm"):
        layer[f"{norm}.weight"] = 1 + 0.1 * torch.randn(WIDTH)
    return layer


def _save_eagle(folder: Path, kv_heads: int) -> None:
    """Two layers, so that a position has more than one attention task."""
    weights = {"fc.weight": torch.cat([torch.eye(WIDTH), _random(WIDTH, WIDTH, 0.3)], dim=1)}
    for index in range(2):
        weights |= {f"layers.{index}.{k}": w for k, w in _random_layer(HEADS, kv_heads).items()}
    del weights["layers.0.input_layernorm.weight"]
    sizes = _sizes(kv_heads) | {"num_hidden_layers": 2, "max_position_embeddings": 128}
    LlamaConfig(architectures=["LlamaForCausalLM"], **sizes).save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")


def _add_mimo_mtp(folder: Path) -> None:
    """MiMo is Qwen2 with one more layer in its checkpoint."""
    layer = _random_layer(heads=1, kv_heads=1)
    layer |= {f"self_attn.{x}_proj.bias": 0.1 * torch.randn(HEAD) for x in "qkv"}
    layer["input_proj.weight"] = torch.cat([_random(WIDTH, WIDTH, 0.3), torch.eye(WIDTH)], dim=1)
    for norm in ("token", "hidden", "final"):
        layer[f"{norm}_layernorm.weight"] = 1 + 0.1 * torch.randn(WIDTH)
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    weights |= {f"model.mtp_layers.0.{name}": weight for name, weight in layer.items()}
    save_file(weights, folder / "model.safetensors")
    own = {"architectures": ["MiMoForCausalLM"], "num_nextn_predict_layers": 1}
    config = json.loads((folder / "config.json").read_text()) | own
    del config["layer_types"]  # MiMo has none, and vLLM gives the draft no layers to match them
    (folder / "config.json").write_text(json.dumps(config))


def build_pair(
    folder: Path,
    method: str,
    family: str,
    kv_heads: int,
    max_positions: int,
    keen: bool = False,
    seed: int = 0,
) -> tuple[Path, Path]:
    """A `keen` EAGLE3 draft leans on its context, and turns all of a head quickly with position.

    A position that is off by one then shows in its logits even in bfloat16.
    """
    torch.manual_seed(seed)
    target, draft = folder / "target", folder / "draft"
    head = _save_target(target, family, kv_heads, max_positions)
    if method == "mtp":
        _add_mimo_mtp(target)
        return target, target
    if method == "eagle":
        _save_eagle(draft, kv_heads)
    else:
        _save_eagle3(draft, head, kv_heads, keen)
    return target, draft
