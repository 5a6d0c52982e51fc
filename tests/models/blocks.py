"""Tiny block drafts for any tiny target, in the formats of their trainers.

A random block is never right, and one that repeats its anchor hides errors of position. So head n
of the first layer looks exactly n rows back, by a bias that the rotation turns. The head that lands
on the anchor writes the token that the target's tables put n steps on. The second layer attends
sharply at random, so every key moves the logits.
"""

import json

import torch
from safetensors.torch import save_file

from ascend_spec.reference.dense import load_model
from ascend_spec.reference.tiny_models import (
    DRAFT_VOCAB,
    HEAD,
    THINK,
    VOCAB,
    WIDTH,
    _random,
    _random_layer,
)
from tests.models import published

HEADS, KV_HEADS, RANK, WINDOW = 8, 2, 16, 24
MASK, TARGET_LAYERS = THINK, [0, 1]
THETA, FAST_PAIRS = published.DFLASH["rope_theta"], 12
SECOND = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": RANK, "selector_top_k": 4}


def _layer():
    layer = _random_layer(HEADS, KV_HEADS)
    sizes = {"q": HEADS * HEAD, "k": KV_HEADS * HEAD, "v": KV_HEADS * HEAD, "o": WIDTH}
    layer |= {f"self_attn.{x}_proj.bias": torch.zeros(size) for x, size in sizes.items()}
    return layer | {f"self_attn.{x}_norm.weight": 1.5 + 0.1 * torch.randn(HEAD) for x in "qk"}


def _turned_back(rows):
    angles = -rows * THETA ** (-2 * torch.arange(FAST_PAIRS) / HEAD)
    head = torch.zeros(2, HEAD // 2)
    head[:, :FAST_PAIRS] = torch.stack([angles.cos(), angles.sin()])
    return head.flatten()


def _first_layer(embedding, head, from_anchor):
    """Each map is a least-squares fit, and gives the mask nothing."""
    embedding, head = embedding[:VOCAB], head[:VOCAB]  # without the tokens for images
    successor, tokens, maps = (embedding @ head.T).argmax(-1), torch.arange(VOCAB), []
    weights = torch.ones(VOCAB, 1).index_fill(0, torch.tensor(MASK), 100)
    for back in range(HEADS):
        wanted = embedding[tokens].index_fill(0, torch.tensor(MASK), 0)
        maps.append(torch.linalg.pinv(embedding * weights) @ wanted)
        tokens = successor[tokens] if back or from_anchor else tokens
    own = {
        "q_proj.weight": torch.zeros(HEADS * HEAD, WIDTH),
        "q_proj.bias": torch.cat([_turned_back(back) for back in range(HEADS)]),
        "k_proj.weight": torch.zeros(KV_HEADS * HEAD, WIDTH),
        "k_proj.bias": _turned_back(0).repeat(KV_HEADS),
        "v_proj.weight": torch.eye(WIDTH).repeat(KV_HEADS, 1),
        "o_proj.weight": 5 * torch.cat(maps).T,
        "q_norm.weight": torch.full((HEAD,), 4.0),
        "k_norm.weight": torch.full((HEAD,), 1.5),
    }
    own = {f"self_attn.{name}": weight for name, weight in own.items()}
    return _layer() | own | {"input_layernorm.weight": torch.ones(WIDTH)}


def _weights(embedding, head, from_anchor):
    second = _layer()
    second["self_attn.o_proj.weight"] *= 5
    layers = enumerate([_first_layer(embedding, head, from_anchor), second])
    weights = {f"layers.{at}.{name}": own for at, layer in layers for name, own in layer.items()}
    weights["hidden_norm.weight"] = 0.15 + 0.01 * torch.randn(WIDTH)
    weights["norm.weight"] = 1 + 0.1 * torch.randn(WIDTH)
    return weights | {"fc.weight": _random(WIDTH, len(TARGET_LAYERS) * WIDTH)}


def _of_dflash2():
    taps, groups = SECOND["conv_kernel_size"], WIDTH // SECOND["conv_group_size"]
    own = {"candidate_selector.hidden_projection.weight": _random(RANK, WIDTH)}
    for side in ("predecessor", "successor"):
        own[f"candidate_selector.{side}_codebook"] = 0.6 * torch.randn(VOCAB, RANK)
    for name in (f"layers.{at}.{part}_conv" for at in range(2) for part in ("attention", "mlp")):
        own[f"{name}.base_kernel"] = 0.05 * torch.randn(2, taps, WIDTH) + torch.eye(taps)[:, :1]
        own[f"{name}.kernel_projection.weight"] = _random(2 * taps * groups, WIDTH, 0.05)
    return own


def _of_dspark(whole, vocabulary):
    return {
        "markov_head.markov_w1.weight": torch.randn(whole, RANK),
        "markov_head.markov_w2.weight": _random(vocabulary, RANK, 0.5),
        "confidence_head.proj.weight": _random(1, WIDTH + RANK),
        "confidence_head.proj.bias": torch.zeros(1),
    }


def _config(kind, depth, slides):
    config = published.DSPARK if kind == "dspark" else published.DFLASH
    own = {"mask_token_id": MASK, "target_layer_ids": TARGET_LAYERS}
    own = own | {"markov_rank": RANK} if kind == "dspark" else {"dflash_config": own}
    if kind == "dflash2":
        own["dflash_config"] |= SECOND
        own["architectures"] = ["DFlash2DraftModel"]
    own["layer_types"] = ["full_attention", "sliding_attention" if slides else "full_attention"]
    if slides:
        own |= {"sliding_window": WINDOW, "use_sliding_window": True}
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "attention_bias": True}
    sizes |= {"num_hidden_layers": 2, "max_window_layers": 2, "num_target_layers": depth}
    others = {"max_position_embeddings": 128, "bos_token_id": None, "eos_token_id": None}
    return config | own | sizes | others | {"block_size": 7 if kind == "dspark" else 8}


def _as_speculators(config, kind, target):
    flat = {key: value for key, value in config.items() if key != "dflash_config"}
    own = config.get("dflash_config") or {
        key: flat.pop(key)
        for key in published.DSPARK
        if key not in published.DFLASH and key != "architectures"
    }
    ids = [at + 1 for at in own.pop("target_layer_ids")]
    proposal = {"proposal_type": "greedy", "speculative_tokens": 7}
    verifier = {"name_or_path": str(target), "architectures": []}
    return own | {
        "architectures": flat.pop("architectures"),
        "speculators_model_type": kind,
        "speculators_config": {"proposal_methods": [proposal], "verifier": verifier},
        "aux_hidden_state_layer_ids": ids,
        "draft_vocab_size": DRAFT_VOCAB,
        "block_size": 8,
        "transformer_layer_config": flat,
    }


def save_draft(folder, target, kind, speculators=False, slides=False):
    """`kind` is a family's name. In speculators' format it has a small vocabulary of its own."""
    model = load_model(target)
    torch.manual_seed(0)
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    config = _config(kind, model.config.get_text_config().num_hidden_layers, slides)
    config["vocab_size"] = len(head)
    weights = _weights(embedding, head, from_anchor=kind == "dspark" and not speculators)
    if kind != "dflash":
        vocabulary = DRAFT_VOCAB if speculators else len(head)
        weights |= _of_dspark(len(head), vocabulary) if kind == "dspark" else _of_dflash2()
    if speculators:
        config, ids = _as_speculators(config, kind, target), torch.randperm(VOCAB)[:DRAFT_VOCAB]
        ids = ids.sort().values
        weights |= {"lm_head.weight": head[ids], "d2t": ids - torch.arange(DRAFT_VOCAB)}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file({k: w.contiguous() for k, w in weights.items()}, folder / "model.safetensors")
    return folder
