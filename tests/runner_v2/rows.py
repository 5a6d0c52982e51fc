"""The engines that the contract is held on, each with the tests that `make test` gives it."""

from tests.contract.rows.dense import DEFAULT_MODE, EAGER, EVERYTHING, MTP, NOTHING, SYNC
from tests.contract.rows.experts import DEEPSEEK, DP, GLM, MINIMAX, QWEN
from tests.contract.rows.latent import GQA_DRAFT
from tests.contract.rows.lookup import WithLookup
from tests.contract.rows.sliding import GPT_OSS, Sliding
from tests.harness.engine import Setup

BASICS = "steady what_eager launches"

ROWS = {
    WithLookup(): EVERYTHING,
    WithLookup(pcp=2): f"{BASICS} short_prompts tails uneven json length_limit",
    Setup(k=2, window=40, wait_for_lengths=True, audit=True): f"{BASICS} block_edges",
    Setup(**EAGER, **SYNC, window=60): "steady json preemption",
    Setup(**QWEN): BASICS,
    Setup(**DEEPSEEK): f"{BASICS} full_batches",
    Setup(**DEEPSEEK, pcp=2): BASICS,
    Setup(**SYNC, wait_for_lengths=True): NOTHING,
    Setup(pcp=2, window=60, **DEFAULT_MODE, dtype="bfloat16"): NOTHING,
    WithLookup(k=1, draft_keys="yarn_and_an_unused_window"): NOTHING,
    Setup(**QWEN, pcp=2): NOTHING,
    Setup(**QWEN, tp=2): NOTHING,
    Setup(**DEEPSEEK, **DP): NOTHING,
    Sliding(): "steady",
    Sliding(variant="middle"): NOTHING,
    GPT_OSS: NOTHING,
    Setup(**MTP): NOTHING,
    Setup(**GLM): NOTHING,
    Setup(**MINIMAX): NOTHING,
    Setup(**GQA_DRAFT): NOTHING,
}
