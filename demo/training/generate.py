"""Has the target answer prompts, and stores its tokens and hidden states."""

import argparse
import itertools
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

from demo.training.prompts import OPENERS, training_prompts
from demo.training.target import TARGET, BatchDecoder

BATCH = 96
ANSWER_TOKENS = 112
QUESTION_TOKENS = 16  # a typical question of the target's own, with the marks that end its turn
ANSWER_TEMPERATURE, QUESTION_TEMPERATURE = 0.5, 1.2

Shard = dict[str, Tensor]


class Transcript:
    """Chats that grow by a token at a time, from prompts of equal length."""

    def __init__(self, model: Any, prompts: Tensor, new_tokens: int) -> None:
        rows, self.prompt_len = prompts.shape
        self._head, self._eos = model.lm_head, model.config.eos_token_id
        self._decoder = BatchDecoder(model, rows, self.prompt_len + new_tokens)
        shared = min(int((prompts == prompts[0]).all(0).cumprod(0).sum()), self.prompt_len - 1)
        self._tokens = [prompts]
        self._states = [self._decoder.feed(prompts[:1, :shared]).expand(rows, -1, -1)]
        self._states.append(self._decoder.feed(prompts[:, shared:]))

    def sample(self, temperature: float | Tensor) -> Tensor:
        logits, ids = self._head(self._states[-1][:, -1].chunk(4, dim=-1)[-1]).topk(20)
        return ids.gather(1, torch.multinomial((logits / temperature).softmax(-1), 1))

    def append(self, tokens: Tensor) -> None:
        self._tokens.append(tokens)
        self._states.append(self._decoder.feed(tokens))

    def shard(self, turns: int) -> Shard:
        """`live` marks what to learn from: the new tokens, until `turns` turns have ended."""
        tokens = torch.cat(self._tokens, dim=1)
        new = torch.arange(tokens.shape[1]) >= self.prompt_len
        return {
            "tokens": tokens,
            "states": torch.cat(self._states, dim=1).bfloat16(),
            "live": new & (((tokens == self._eos) & new).cumsum(1) < turns),
            "prompt_len": torch.tensor(self.prompt_len),
        }


def answer(model: Any, prompts: Tensor) -> Shard:
    chats = Transcript(model, prompts, ANSWER_TOKENS)
    for _ in range(ANSWER_TOKENS):
        chats.append(chats.sample(ANSWER_TEMPERATURE))
    return chats.shard(turns=1)


def ask_and_answer(model: Any, tokenizer: Any) -> Shard:
    """The target writes the user's turn too: one sentence, from its first word."""
    empty_turn = _encode(tokenizer, [""])[0]
    turn_end = len(empty_turn) - 1 - empty_turn[::-1].index(tokenizer.eos_token_id)
    hand_over = torch.tensor(empty_turn[turn_end:])
    full_stops = torch.tensor(tokenizer.convert_tokens_to_ids([".", "?", "!"]))
    openers = [tokenizer.encode(word)[:1] for word in random.choices(OPENERS, k=BATCH)]
    prompts = torch.tensor([empty_turn[:turn_end] + opener for opener in openers])

    chats = Transcript(model, prompts, QUESTION_TOKENS + ANSWER_TOKENS)
    handed = torch.full((BATCH, 1), -1)  # tokens of `hand_over` given so far; -1 while asking
    for _ in range(QUESTION_TOKENS + ANSWER_TOKENS):
        tokens = chats.sample(torch.where(handed < 0, QUESTION_TEMPERATURE, ANSWER_TEMPERATURE))
        handed[(handed < 0) & (tokens == tokenizer.eos_token_id)] = 0
        forced = (handed >= 0) & (handed < len(hand_over))
        tokens[forced] = hand_over[handed[forced]]
        handed += forced | ((handed < 0) & torch.isin(tokens, full_stops))
        chats.append(tokens)
    return chats.shard(turns=2)


def _encode(tokenizer: Any, prompts: list[str]) -> list[list[int]]:
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]


def equal_length_batches(tokenizer: Any) -> list[Tensor]:
    encoded = _encode(tokenizer, training_prompts())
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
    parser.add_argument("--self-asked", type=int, help="so many batches of the target's questions")
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "COUNT"))
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    model = AutoModelForCausalLM.from_pretrained(TARGET, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(TARGET)
    jobs: list[Callable[[], Shard]]
    if args.self_asked:
        jobs = [partial(ask_and_answer, model, tokenizer)] * args.self_asked
    else:
        jobs = [partial(answer, model, prompts) for prompts in equal_length_batches(tokenizer)]
    for number, job in tqdm(list(enumerate(jobs))[args.shard[0] :: args.shard[1]]):
        torch.manual_seed(number)
        random.seed(number)
        save_file(job(), args.data / f"{number:03}.safetensors")


if __name__ == "__main__":
    main()
