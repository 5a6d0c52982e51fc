"""Sparse attention's ops give documented results, and refuse what their contracts forbid."""

import pytest
import torch
import torch_npu

from tests.emulator.test_latent_ops import LENGTHS, random
from tests.emulator.test_ops import BLOCK, HEADS, TABLE, ints

KEPT = 4
ROWS = [(0, 128), (0, 129), (0, 130), (1, 3), (1, 4), (1, 5)]  # each one's request and keys
custom = torch.ops._C_ascend


def paging():
    return {
        "block_table": ints(TABLE),
        "actual_seq_lengths_query": ints([3, 6]),
        "layout_query": "TND",
    }


def keys_of(cache, row):
    request, length = ROWS[row]
    return cache.cpu()[TABLE[request]].flatten(0, 2)[:length].float()


@pytest.fixture
def index():
    torch.manual_seed(0)
    return paging() | {
        "query": random(6, 16, 128),
        "key": random(4, BLOCK, 1, 128),
        "weights": random(6, 16),
        "actual_seq_lengths_key": ints(LENGTHS),
        "layout_key": "PA_BSND",
        "sparse_count": KEPT,
    }


def assert_picks_the_best(chosen, query, key, weights):
    for row, own in enumerate(chosen[:, 0].tolist()):
        scores = weights[row].cpu().float() @ (query[row].cpu() @ keys_of(key, row).T).relu()
        best = scores.argsort(descending=True)[:KEPT].tolist()
        assert (set(own[: len(best)]), own[len(best) :]) == (set(best), [-1] * (KEPT - len(best)))


def test_the_indexer_picks_the_best_keys_up_to_each_row(index):
    for op in (torch_npu.npu_lightning_indexer, custom.npu_lightning_indexer):
        assert_picks_the_best(op(**index)[0], index["query"], index["key"], index["weights"])


def quantised(x):
    values, scales = torch_npu.npu_dynamic_block_quant(x.bfloat16().flatten(0, -2))
    return values.view(x.shape), scales.view(*x.shape[:-1], -1)


def test_the_int8_indexer(index):
    (query, query_scale), (key, key_scale) = quantised(index["query"]), quantised(index["key"])
    weights, query_scale, key_scale = (x.half() for x in (index["weights"], query_scale, key_scale))
    chosen = custom.npu_lightning_indexer_quant(
        **index | {"query": query, "key": key, "weights": weights},
        query_dequant_scale=query_scale[..., 0],
        key_dequant_scale=key_scale[..., 0],
    )
    assert_picks_the_best(chosen, query.float() * query_scale, key.float() * key_scale, weights)


@pytest.fixture
def attend(index):
    cache = random(4, BLOCK, 1, 512)
    return paging() | {
        "query": random(6, HEADS, 512),
        "query_rope": random(6, HEADS, 64),
        "key": cache,
        "key_rope": random(4, BLOCK, 1, 64),
        "value": cache,
        "sparse_indices": custom.npu_lightning_indexer(**index)[0],
        "scale_value": 0.05,
        "actual_seq_lengths_kv": ints(LENGTHS),
        "layout_kv": "PA_BSND",
    }


def test_attention_reads_only_the_chosen_keys(attend):
    output, most, total = custom.npu_sparse_flash_attention(**attend, return_softmax_lse=True)
    query, cache = (torch.cat((attend[x], attend[f"{x}_rope"]), -1) for x in ("query", "key"))
    for row, chosen in enumerate(attend["sparse_indices"][:, 0].cpu()):
        keys = keys_of(cache, row)[chosen[chosen >= 0]]
        scores = query[row].cpu() @ keys.T * 0.05
        torch.testing.assert_close(output[row].cpu(), scores.softmax(-1) @ keys[:, :512])
        torch.testing.assert_close((most + total.log())[0, row].cpu(), scores.logsumexp(-1))


def test_attention_to_packed_int8_rows(attend):
    expected = custom.npu_sparse_flash_attention(**attend)[0]
    latent, scales = quantised(attend["key"])
    parts = (latent, attend.pop("key_rope").half(), scales)
    packed = torch.cat([part.view(torch.int8) for part in parts], -1)
    query = torch.cat((attend["query"], attend.pop("query_rope")), -1).half()
    output, _, _ = custom.npu_kv_quant_sparse_flash_attention(
        **attend | {"query": query, "key": packed, "value": packed},
        key_quant_mode=2,
        value_quant_mode=2,
    )
    torch.testing.assert_close(output.cpu().float(), expected.cpu(), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"sparse_indices": c["sparse_indices"].flip(-1)}, "must come first"),
        (lambda c: {"actual_seq_lengths_kv": ints([130, 4])}, "its row cannot see"),
        (lambda c: {"actual_seq_lengths_kv": ints([257, 5])}, "do not fit"),
        (lambda c: {"actual_seq_lengths_query": ints([3, 7])}, "must add up"),
        (lambda c: {"actual_seq_lengths_query": ints([6])}, "one entry a request"),
        (lambda c: {"actual_seq_lengths_query": ints([3, 6]).long()}, "must be int32"),
        (lambda c: {"query": c["query"][:, :3]}, r"2\*\*n heads"),
        (lambda c: {"key_rope": None}, "rotary parts of 64"),
        (lambda c: {"value": c["key"].clone()}, "must be the key"),
    ],
)
def test_attention_contract(attend, change, message):
    with pytest.raises(RuntimeError, match=f"npu_sparse_flash_attention: .*{message}"):
        custom.npu_sparse_flash_attention(**attend | change(attend))[0].cpu()


def test_a_scatter_skips_a_negative_index_and_checks_the_others():
    rows, updates = torch.zeros(3, 1, device="npu"), torch.ones(2, 1, device="npu")
    torch_npu.npu_scatter_nd_update_(rows, ints([[-1], [1]]), updates)
    assert rows.flatten().tolist() == [0, 1, 0]
    with pytest.raises(RuntimeError, match="outside the 3 rows"):
        torch_npu.npu_scatter_nd_update_(rows, ints([[0], [3]]), updates).cpu()
