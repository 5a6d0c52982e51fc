"""The attention op and `join_keys` together are plain attention, whatever was rejected."""

import random
from dataclasses import replace

import pytest
import torch

from ascend_spec import ops
from ascend_spec.ops import counts
from ascend_spec.ops.block_attention import HEAD_SIZES, BlockAttention
from ascend_spec.ops.block_case import BlockCase

DSPARK = BlockCase(BlockAttention(7, 7, 128**-0.5), 32, 8, 128, torch.bfloat16)  # for Qwen3-8B


@pytest.fixture(autouse=True)
def kernels():
    ops.load()


def drawn(seed):
    rng = random.Random(seed)
    drafts, size = rng.choice([1, 2, 7, 15]), rng.choice(HEAD_SIZES)
    attention = BlockAttention(drafts + rng.randrange(2), drafts, size**-0.5)
    window = attention.narrowest_window + rng.choice([0, 1, 9, 110, 200])
    attention = replace(attention, window=window if seed % 2 else None, is_causal=seed % 4 > 1)
    kv_heads, dtype = rng.randint(1, 3), (torch.float32, torch.float16, torch.bfloat16)[seed % 3]
    return BlockCase(attention, kv_heads * rng.choice([1, 4, 5, 9]), kv_heads, size, dtype)


@pytest.mark.emulated
@pytest.mark.parametrize("seed", range(24))
def test_any_layer(seed):
    assert drawn(seed).error() <= 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_largest_sizes_fit(dtype):
    BlockCase(BlockAttention(16, 15, 1 / 16, 40), 64, 1, 256, dtype).self_test()


def test_the_start_up_test_can_fail(monkeypatch):
    monkeypatch.setattr(BlockAttention, "join", lambda *unused: None)
    with pytest.raises(RuntimeError, match="join_keys failed its start-up test"):
        DSPARK.self_test()


def test_a_window_with_no_certain_key_is_refused():
    narrow = replace(DSPARK.attention, window=DSPARK.attention.narrowest_window - 1)
    with pytest.raises(RuntimeError, match=r"window must lie in \[15,"):
        replace(DSPARK, attention=narrow).error()


@pytest.mark.emulated
def test_what_a_pair_of_request_and_kv_head_costs(monkeypatch):
    monkeypatch.setattr(ops, "vector_cores", lambda: 48)  # one pair each
    DSPARK.self_test()
    cost = counts.last_launches()["join_keys"]
    print(cost)
    assert cost["cores"] == 48
    assert cost["vector_instructions"] <= 200
    assert cost["transfers"] <= 16
    assert cost["scalar_accesses"] <= 100
