"""What a timed run is given, and what it costs. Every contender gets the same."""

import itertools
from argparse import Namespace

from ascend_spec.observe.runs import CouldNotRun, Prompt
from ascend_spec.tools.prompts.load import load_prompts

_FEWEST_PROMPTS = 64  # enough to make a long context of


def read_prompts(args: Namespace, ranks: int = 1) -> list[Prompt]:
    needed = args.repeats * max(args.batches) * ranks
    return load_prompts(args, max(_FEWEST_PROMPTS, needed), or_fewer=True)


def sizes(args: Namespace) -> list[tuple[int, int]]:
    """Each batch size, with each context."""
    return list(itertools.product(args.batches, args.contexts))


def sampling(args: Namespace) -> dict[str, float]:
    return {"temperature": args.temperature, "top_p": args.top_p}


def check_room(args: Namespace, limit: int) -> None:
    if max(args.contexts) + args.tokens >= limit:
        raise CouldNotRun(f"--contexts and --tokens add up to more than the context of {limit}.")


def cost(args: Namespace, contenders: int, ranks: int = 1) -> str:
    runs = contenders * len(sizes(args)) * args.repeats
    tokens = runs * ranks * args.tokens * sum(args.batches) // len(args.batches)
    return f"{runs} timed runs, of {tokens:,} tokens in all"


def batch_of(prompts: list[list[int]], batch: int, context: int, repeat: int) -> list[list[int]]:
    """Each repeat takes the next prompts. To reach a length, others are put in front of them."""

    def of_length(index: int) -> list[int]:
        tokens = prompts[index % len(prompts)]
        while len(tokens) < context:
            index += 1
            tokens = prompts[index % len(prompts)] + tokens
        return tokens[-context:]

    return [of_length(repeat * batch + index) for index in range(batch)]
