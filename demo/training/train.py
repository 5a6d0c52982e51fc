"""Trains the draft on the output of demo.training.generate, and writes a vLLM checkpoint."""

import argparse
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss
from torch.overrides import TorchFunctionMode
from tqdm import tqdm
from transformers import AutoModelForCausalLM

from demo.training.model import TrainableDraft
from demo.training.target import TARGET

DRAFT_VOCAB = 7168  # the largest multiple of 1,024 that keeps the file under 20 MB
DEPTH = 3
ROWS = 18
ROWS_AT_POSITION = [ROWS, 7, 4]  # later positions need less data, and cost as much
LABEL_TEMPERATURE = 0.6  # sharpened, because greedy verification rewards only the top token
STEP_WEIGHTS = (1.0, 0.5, 0.3)


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [rows, T]
    states: Tensor  # [rows, T, 4 * hidden]: three aux states and the final one
    live: Tensor  # [rows, T]: the tokens to learn from
    prompt_len: int


def load_batches(folder: Path) -> list[Batch]:
    batches = []
    for path in sorted(folder.glob("*.safetensors")):
        data = load_file(path)
        parts = -(-len(data["tokens"]) // ROWS)
        columns = (data[name].chunk(parts) for name in ("tokens", "states", "live"))
        for tokens, states, live in zip(*columns, strict=True):
            batches.append(Batch(tokens, states, live, int(data["prompt_len"])))
    return [batch for batch in batches if len(batch.tokens) >= ROWS // 3]


class StayInFloat32(TorchFunctionMode):
    """Muon computes in bfloat16, which takes many times as long on a CPU that lacks it."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (Tensor.clone if function is Tensor.bfloat16 else function)(*args, **(kwargs or {}))


class Trainer:
    def __init__(self, target: Any, batches: list[Batch]) -> None:
        self.config = config = target.config
        self.embedding = target.model.embed_tokens.weight.detach()
        answers = torch.cat([b.tokens[:, b.prompt_len :].flatten() for b in batches])
        counts = answers.bincount(minlength=config.vocab_size).double()
        # Low ids are the tokenizer's most common merges, so they break ties and fill the rest.
        counts += 3 * torch.exp(-torch.arange(config.vocab_size) / 6000)
        self.vocab = counts.topk(DRAFT_VOCAB).indices.sort().values
        self.target_head = target.lm_head.weight.detach()
        self.head = torch.nn.Parameter(self.target_head[self.vocab])
        sample = torch.cat([b.states[:2, b.prompt_len :].flatten(0, 1) for b in batches]).float()
        self.aux_scale = sample[:, : 3 * config.hidden_size].square().mean(0).rsqrt()
        self.draft = TrainableDraft(config)
        self.draft.norm.weight.data.copy_(target.model.norm.weight)

    def start_from(self, folder: Path) -> None:
        """Undoes `export`. The vocabulary stays the one that the head has learnt."""
        weights = load_file(folder / "model.safetensors")
        self.vocab = weights.pop("d2t") + torch.arange(DRAFT_VOCAB)
        self.head.data.copy_(weights.pop("lm_head.weight"))
        weights["fc.weight"] = weights["fc.weight"] / self.aux_scale
        self.draft.load_state_dict(weights)

    def loss(self, batch: Batch) -> tuple[Tensor, list[float]]:
        """The loss, and each position's agreement with the target's top token."""
        aux, final = batch.states.float().split(3 * self.config.hidden_size, dim=-1)
        first, length = batch.prompt_len - 1, batch.tokens.shape[1] - DEPTH
        embeds = self.embedding[batch.tokens]
        outputs = self.draft(aux[:, :length] * self.aux_scale, embeds, first, ROWS_AT_POSITION)
        final = final[:, first + 1 :]
        labels = (final @ self.target_head[self.vocab].T / LABEL_TEMPERATURE).softmax(-1)
        live = batch.live[:, first + 1 :]
        total, agreement = torch.zeros(()), []
        for step, output in enumerate(outputs):
            window = (slice(len(output)), slice(step, step + length - first))
            keep = live[window]
            predicted, wanted = output[keep], labels[window][keep]
            logits = predicted @ self.head.T
            state_loss = smooth_l1_loss(predicted, final[window][keep])
            total = total + STEP_WEIGHTS[step] * (cross_entropy(logits, wanted) + state_loss)
            agreement.append(float((logits.argmax(-1) == wanted.argmax(-1)).float().mean()))
        return total, agreement

    def fit(self, schedule: list[Batch]) -> None:
        weights = list(self.draft.parameters())
        optimizers = [
            torch.optim.Muon(
                [w for w in weights if w.ndim == 2],
                lr=4e-3,
                weight_decay=0.1,
                momentum=0.9,
                ns_steps=4,
                adjust_lr_fn="match_rms_adamw",
            ),
            torch.optim.AdamW([w for w in weights if w.ndim == 1], lr=4e-3, weight_decay=0),
            torch.optim.AdamW([self.head], lr=2e-4, weight_decay=0, fused=True),
        ]

        def rate(step: int) -> float:
            return min((step + 1) / 15, 1.0, 1.4 * (1 - step / len(schedule)))

        rates = [torch.optim.lr_scheduler.LambdaLR(optimizer, rate) for optimizer in optimizers]
        for batch in (progress := tqdm(schedule)):
            loss, agreement = self.loss(batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            for optimizer, scheduler in zip(optimizers, rates, strict=True):
                with StayInFloat32():
                    optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
            progress.set_postfix(agreement=[round(value, 2) for value in agreement], refresh=False)

    def export(self, folder: Path) -> None:
        weights = self.draft.state_dict()
        weights["fc.weight"] = weights["fc.weight"] * self.aux_scale
        weights["lm_head.weight"] = self.head.detach()
        weights = {name: value.bfloat16() for name, value in weights.items()}
        weights["d2t"] = self.vocab - torch.arange(DRAFT_VOCAB)
        folder.mkdir(parents=True, exist_ok=True)
        save_file(weights, folder / "model.safetensors")
        config = self.config.to_diff_dict() | {
            "architectures": ["LlamaForCausalLMEagle3"],
            "num_hidden_layers": 1,
            "draft_vocab_size": DRAFT_VOCAB,
            "tie_word_embeddings": False,
            "dtype": "bfloat16",
        }
        del config["transformers.js_config"]
        (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--start-from", type=Path, metavar="DRAFT")
    args = parser.parse_args()
    config = args.output / "config.json"
    is_a_draft = config.exists() and "draft_vocab_size" in json.loads(config.read_bytes())
    if not is_a_draft and (config.exists() or (args.output / "model.safetensors").exists()):
        parser.error(f"{args.output} holds another model than a draft: name another folder")
    torch.manual_seed(0)
    batches, rng = load_batches(args.data), random.Random(0)
    trainer = Trainer(AutoModelForCausalLM.from_pretrained(TARGET, dtype=torch.float32), batches)
    if args.start_from:
        trainer.start_from(args.start_from)
    trainer.fit([b for _ in range(args.epochs) for b in rng.sample(batches, len(batches))])
    trainer.export(args.output)


if __name__ == "__main__":
    main()
