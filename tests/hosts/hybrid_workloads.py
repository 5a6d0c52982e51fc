"""Batches of requests, each aimed at one way to lose a recurrent state."""

import random

from tests.harness.engine import BLOCK, Request
from tests.harness.workloads import prompt

CHUNK = 12


def tails(setup):
    """Whole prompts, and then last chunks, of 1, K and K + 1 tokens. Each goes on to decode."""
    sizes = (1, setup.k, setup.k + 1)
    lengths = [*sizes, *(CHUNK + size for size in sizes)]
    joining = [Request(prompt(n), 3, arrives_at=1 + i) for i, n in enumerate(lengths)]
    return [Request(prompt(6), 8 * (setup.k + 1), longest_chunk=CHUNK), *joining]


def lone_tail(setup):
    """Nothing in its batch has drafts."""
    return [Request(prompt(CHUNK + setup.k + 1), 12, longest_chunk=CHUNK)]


def leaving_from_the_front(setup):
    """Each time a request ends, the last one takes its row."""
    return [Request(prompt(7, i), 4 + 4 * i) for i in range(4)]


def followers(stem, arrives_at):
    """The first caches two blocks of keys, so that the second may start from the first state."""
    longer = stem + prompt(2 * BLOCK + 5 - len(stem))
    return [Request(longer, 1, arrives_at), Request([*longer, 7], 5, arrives_at + 5)]


def unaligned_chunk(setup):
    """Another request takes part of the budget, so the second chunk starts within a block."""
    stem = prompt(BLOCK + 20)
    return [Request(prompt(9), 1), Request(stem, 1), *followers(stem, arrives_at=4)]


def random_traffic(setup, seed=0):
    """Prompts share their beginnings, and end near the edges of blocks and of the token budget."""
    rng, stem = random.Random(seed), prompt(setup.max_len, seed)
    near_edges = [edge + off for edge in (0, BLOCK, 2 * BLOCK) for off in range(-9, 9)]
    lengths = [rng.choice([n for n in near_edges if n > 0]) for _ in range(7)]
    return [
        Request(stem[: n - 1] + prompt(1, i), rng.randint(2, 14), arrives_at=rng.randrange(12))
        for i, n in enumerate(lengths)
    ]
