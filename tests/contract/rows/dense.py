"""Dense targets with grouped-query attention."""

from tests.harness.engine import Setup

EVERYTHING, NOTHING = "test", ""
BASICS = "steady what_eager costs"

DCP = {"tp": 2, "dcp": 2, "kv_heads": 1}
EAGER, SYNC, BY_BLOCK = {"mode": "NONE"}, {"asynchronous": False}, {"interleave": 128}
MTP = {"method": "mtp", "family": "qwen2", "kv_heads": 1}
DEFAULT_MODE = {"mode": "FULL_AND_PIECEWISE"}  # the host's

CONTEXT_PARALLEL = {
    Setup(pcp=2): EVERYTHING,
    Setup(pcp=2, k=5, **BY_BLOCK, **EAGER, **SYNC, window=60): "steady json uneven full_batches",
    Setup(pcp=2, **MTP, **DEFAULT_MODE, dtype="bfloat16"): "steady short_prompts costs",
    Setup(**DCP, **SYNC): "steady decode_shaped costs idle",
    Setup(pcp=2, **MTP): NOTHING,
    Setup(pcp=2, **DEFAULT_MODE): NOTHING,
    Setup(pcp=2, dtype="bfloat16"): NOTHING,
}

# With the rows above, these cover every pair of values.
PAIRWISE = [
    Setup(pcp=3, k=1, **BY_BLOCK, **SYNC),
    Setup(pcp=4, k=5, **EAGER),
    Setup(pcp=2, tp=2, **BY_BLOCK, window=60, audit=True),
    Setup(pcp=2, k=1, **EAGER),
    Setup(pcp=3, **EAGER),
    Setup(pcp=3, k=5, **BY_BLOCK, wait_for_lengths=True),
    Setup(pcp=4, **BY_BLOCK, **SYNC),
    Setup(pcp=4, k=1),
    Setup(pcp=2, tp=2, k=1, **EAGER, **SYNC),
    Setup(pcp=2, tp=2, k=5, **SYNC),
    Setup(**DCP, k=5, **BY_BLOCK),
    Setup(**DCP, k=1, **BY_BLOCK, **EAGER),
]

AUDITED = Setup(k=1, audit=True, draft_keys="yarn_and_an_unused_window")
ONE_KV_SHARD = {
    Setup(): EVERYTHING,
    Setup(**EAGER, **SYNC): "steady short_prompts json preemption length_limit idle",
    Setup(k=2, window=40, wait_for_lengths=True): f"{BASICS} block_edges shared_prefix",
    Setup(k=2, mode="PIECEWISE", family="qwen3", window=100): "steady full_batches idle",
    AUDITED: f"{BASICS} length_limit",
    Setup(k=5, method="eagle", **DEFAULT_MODE, **SYNC): f"{BASICS} decode_shaped",
    Setup(k=15, dtype="float16", **SYNC): "steady",
    Setup(k=15): NOTHING,
    Setup(**MTP): NOTHING,
    Setup(draft_keys="linear", **EAGER): NOTHING,
    Setup(k=4, **DEFAULT_MODE, dtype="bfloat16"): NOTHING,
    Setup(k=7, dtype="float16", **SYNC): NOTHING,
    Setup(tp=2): NOTHING,
}

ROWS = CONTEXT_PARALLEL | ONE_KV_SHARD | dict.fromkeys(PAIRWISE, NOTHING)
