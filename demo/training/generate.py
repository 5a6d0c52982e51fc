"""Has the target answer the training prompts, and stores its tokens and hidden states."""

import argparse
import itertools
import random
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from demo.training.prompts import training_prompts

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
AUX_LAYERS = (2, 15, 27)  # vLLM's default for 30 layers: the states entering these layers
BATCH = 96
ANSWER_TOKENS = 112
TEMPERATURE = 0.5


class BatchDecoder:
    """Runs rows of equal length. Unlike `generate`, it does not copy its cache each step."""

    def __init__(self, model: Any, rows: int, length: int) -> None:
        self.body, config = model.model, model.config
        self.head_dim = config.hidden_size // config.num_attention_heads
        shape = (config.num_hidden_layers, 2, rows, config.num_key_value_heads, length)
        self.cache = torch.empty(*shape, self.head_dim)
        self.filled = 0

    def feed(self, ids: Tensor) -> Tensor:
        """[rows or 1, T] ids -> [rows or 1, T, 4 * hidden]: three aux states and the final one."""
        hidden = self.body.embed_tokens(ids)
        positions = torch.arange(self.filled, self.filled + ids.shape[1])
        rotary = self.body.rotary_emb(hidden, positions[None])
        kept = []
        for index, layer in enumerate(self.body.layers):
            if index in AUX_LAYERS:
                kept.append(hidden)
            normed = layer.input_layernorm(hidden)
            hidden = hidden + self._attend(layer.self_attn, self.cache[index], normed, rotary)
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        self.filled += ids.shape[1]
        return torch.cat([*kept, self.body.norm(hidden)], dim=-1)

    def _attend(self, attn: Any, cache: Tensor, x: Tensor, rotary: tuple[Tensor, Tensor]) -> Tensor:
        rows, count, _ = x.shape
        end = self.filled + count
        q, k, v = (
            proj(x).view(rows, count, -1, self.head_dim).transpose(1, 2)
            for proj in (attn.q_proj, attn.k_proj, attn.v_proj)
        )
        q, k = apply_rotary_pos_emb(q, k, *rotary)
        cache[0, :, :, self.filled : end], cache[1, :, :, self.filled : end] = k, v
        keys, values = cache[:, :rows, :, :end]
        visible = torch.ones(count, end, dtype=torch.bool).tril(self.filled)
        grouped = q.reshape(rows, keys.shape[1], -1, self.head_dim)
        mask = visible.repeat(grouped.shape[2] // count, 1)
        out = scaled_dot_product_attention(grouped, keys, values, mask)
        return attn.o_proj(out.reshape(q.shape).transpose(1, 2).flatten(2))


def answer(model: Any, prompts: Tensor) -> dict[str, Tensor]:
    rows, prompt_len = prompts.shape
    decoder = BatchDecoder(model, rows, prompt_len + ANSWER_TOKENS)
    shared = min(int((prompts == prompts[0]).all(0).cumprod(0).sum()), prompt_len - 1)
    states = [decoder.feed(prompts[:1, :shared]).expand(rows, -1, -1)]
    states.append(decoder.feed(prompts[:, shared:]))
    tokens = [prompts]
    for _ in range(ANSWER_TOKENS):
        logits, ids = model.lm_head(states[-1][:, -1].chunk(4, dim=-1)[-1]).topk(20)
        tokens.append(ids.gather(1, torch.multinomial((logits / TEMPERATURE).softmax(-1), 1)))
        states.append(decoder.feed(tokens[-1]))
    return {
        "tokens": torch.cat(tokens, dim=1),
        "states": torch.cat(states, dim=1).bfloat16(),
        "prompt_len": torch.tensor(prompt_len),
    }


def equal_length_batches(tokenizer: Any) -> list[Tensor]:
    chats = [[{"role": "user", "content": prompt}] for prompt in training_prompts()]
    encoded = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    batches: list[Tensor] = []
    for _, group in itertools.groupby(sorted(encoded, key=len), key=len):
        rows = torch.tensor(list(group))
        batches += rows.chunk(-(-len(rows) // BATCH))
    random.Random(0).shuffle(batches)
    return batches


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder to write")
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "COUNT"))
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    model = AutoModelForCausalLM.from_pretrained(TARGET, dtype=torch.float32)
    batches = list(enumerate(equal_length_batches(AutoTokenizer.from_pretrained(TARGET))))
    for number, prompts in tqdm(batches[args.shard[0] :: args.shard[1]]):
        torch.manual_seed(number)
        save_file(answer(model, prompts), args.data / f"{number:03}.safetensors")


if __name__ == "__main__":
    main()
