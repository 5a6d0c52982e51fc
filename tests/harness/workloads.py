"""Seeded batches of requests, each aimed at one kind of trouble."""

import random

from ascend_spec.reference.tiny_models import END_THINK, EOS
from tests.harness.engine import BLOCK, TOKEN_BUDGET, Request

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 6}, "ok": {"type": "boolean"}},
    "required": ["name", "ok"],
    "additionalProperties": False,
}


def prompt(length, seed=0):
    rng = random.Random(f"{length}/{seed}")
    return [rng.randrange(EOS) for _ in range(length)]


def steady(setup):
    """Every accepted count occurs. A few tiny pairs need more prompts for that."""
    lengths = [9, 40, 60] + [10] * (setup.family in ("kimi_k25", "qwen3_vl_moe"))
    # After some other prompts, 8-bit activations alone move a logit of this pair by 0.5.
    lengths += [16, 17] * (setup.family == "deepseek_v32" and hasattr(setup, "weights"))
    return [Request(prompt(length), 30) for length in lengths]


def short_prompts(setup):
    """With several ranks, some hold no KV of these."""
    lengths = {1, 2, setup.k, setup.k + 1, setup.k + 2, 2 * setup.pcp - 1}
    return [Request(prompt(length), 12) for length in sorted(lengths)]


def block_edges(setup):
    lengths = {126, setup.span - setup.k - 1, setup.span - 1, setup.span, setup.span + 1}
    return [Request(prompt(length), 10) for length in sorted(lengths)]


def decode_shaped_chunk(setup):
    """Alone in their batches: last chunks of K + 1, K and K + 2 tokens."""
    tails = (setup.k + 1, setup.k, setup.k + 2)
    return [Request(prompt(TOKEN_BUDGET + n), 3, arrives_at=6 * i) for i, n in enumerate(tails)]


def tails_beside_a_decode(setup):
    """Whole prompts, and then last chunks, of K to K + 2 tokens. One request decodes throughout."""
    window, sizes = setup.k + 1, range(setup.k, setup.k + 3)
    lengths = [*sizes, *(TOKEN_BUDGET - window + size for size in sizes)]
    joining = [Request(prompt(n), 1, arrives_at=1 + 2 * i) for i, n in enumerate(lengths)]
    return [Request(prompt(5), 14 * min(window, 4), longest_chunk=TOKEN_BUDGET - window), *joining]


def full_batches(setup):
    """Long prompts fill the token budget while other requests decode."""
    decoding = [Request(prompt(length), 24) for length in (3, 4, 5, 6, 7)]
    return decoding + [Request(prompt(length), 8, arrives_at=2) for length in (200, 132, 300)]


def uneven_chunks(setup):
    """One rank alone stores the second prompt's first chunk. All store the third's prefix."""
    first = prompt(2 * setup.span + TOKEN_BUDGET - 1)
    return [Request(first, 1), Request(prompt(50), 8), Request(first[: 2 * setup.span + 9], 8)]


def changing_batch(setup):
    """Grows past the largest graph, then shrinks from the front and the middle."""
    lengths = (8, 30, 14, 40, 22, 36, 12, 18)
    return [Request(prompt(5 + i, i), count, arrives_at=i) for i, count in enumerate(lengths)]


def shared_prefix(setup):
    prefix, steps = prompt(2 * setup.span + 10), 2 * setup.span // TOKEN_BUDGET + 4
    return [Request(prefix + prompt(7, i), 8, arrives_at=steps * i) for i in range(2)]


def preemption(setup):
    """The cache has seven blocks, and the requests grow into an eighth."""
    if getattr(setup, "has_states", False):  # only a full batch leaves no blocks of states free
        return [Request(prompt(BLOCK - 18, i), 24) for i in range(6)]
    if setup.span == BLOCK:  # resumed with a chunk edge inside the generated text
        return [Request(prompt(BLOCK - 28, i), 48) for i in range(4)]
    small = [Request(prompt(3, i), 36 + 6 * setup.span // TOKEN_BUDGET) for i in range(5)]
    return [*small, Request(prompt(2 * setup.span - setup.k - 4), 12)]


def chunk_to_a_block_edge(setup):
    """Two prompts end where their blocks do, with no room in their chunks for padding."""
    return [Request(prompt(BLOCK, i), 4, longest_chunk=BLOCK) for i in range(2)]


def padded_past_the_limit(setup):
    """The long prompt's last chunk is one token, and a split pads it."""
    return [Request(prompt(length), 1) for length in (2, setup.max_len - 1, 9)]


def one_token_tails(setup):
    return [Request(prompt(21, i), 4, longest_chunk=20) for i in range(2)]


def length_limit(setup):
    rooms = (3 * setup.k + 12, setup.k + 2)
    return [Request(prompt(setup.max_len - room), setup.max_len) for room in rooms]


def sampled(setup):
    settings = [{"temperature": 0.3, "seed": 1}, {"temperature": 0.3, "top_k": 5, "top_p": 0.9}, {}]
    return [Request(prompt(20, i), 20, sampling=own) for i, own in enumerate(settings)]


def json_schema(setup):
    """The grammar trims drafts, so that under sync scheduling decode rows differ in length."""
    constrained = {"structured_outputs": {"json": SCHEMA}, "ignore_eos": False}
    prompts = [[*prompt(20, i), END_THINK] for i in range(3)]
    return [Request(own, 24, sampling=constrained if i else {}) for i, own in enumerate(prompts)]


def prompt_logprobs(setup):
    return [Request(prompt(n), 4, sampling={"prompt_logprobs": 0}) for n in (9, 30, 140)]


ALL = [
    steady,
    short_prompts,
    block_edges,
    decode_shaped_chunk,
    tails_beside_a_decode,
    full_batches,
    uneven_chunks,
    changing_batch,
    shared_prefix,
    preemption,
    padded_past_the_limit,
    one_token_tails,
    length_limit,
    sampled,
    json_schema,
    prompt_logprobs,
]
