"""The ops of an MLA layer give the documented results, and refuse what their contracts forbid."""

import pytest
import torch
import torch_npu

from tests.emulator.test_ops import BLOCK, HEADS, TABLE, ints

LENGTHS, SCALE = [130, 5], 0.05


def random(*shape):
    return torch.randn(shape).npu()


def causal_mask():
    return torch.ones(2048, 2048, dtype=torch.int8).triu(1).npu()


def dense(query, key, value):
    """Causal attention of [rows, heads, size], and its LSE."""
    scores = torch.einsum("qhd,khd->qhk", query, key.expand(-1, HEADS, -1)) * SCALE
    hidden = torch.ones(len(query), len(key), dtype=torch.bool).triu(len(key) - len(query) + 1)
    scores = scores.masked_fill(hidden[:, None], -torch.inf)
    output = torch.einsum("qhk,khd->qhd", scores.softmax(-1), value.expand(-1, HEADS, -1))
    return output, scores.logsumexp(-1, keepdim=True)


def joined(call, name):
    return torch.cat((call[name], call[f"{name}_rope"]), dim=-1).cpu()


@pytest.fixture
def decode():
    """Two requests of 3 rows."""
    torch.manual_seed(0)
    cache = random(4, 1, BLOCK, 512)
    return {
        "query": random(6, HEADS, 512),
        "query_rope": random(6, HEADS, 64),
        "key": cache,
        "key_rope": random(4, 1, BLOCK, 64),
        "value": cache,
        "atten_mask": causal_mask(),
        "block_table": ints(TABLE),
        "actual_seq_qlen": [3, 6],
        "actual_seq_kvlen": LENGTHS,
        "num_query_heads": HEADS,
        "num_key_value_heads": 1,
        "softmax_scale": SCALE,
        "input_layout": "TND_NTD",
        "sparse_mode": 3,
        "block_size": BLOCK,
    }


@pytest.mark.parametrize(
    ("layout", "to_layout", "to_rows"),
    [
        ("TND_NTD", lambda q: q.flatten(0, 1), lambda out: out.transpose(0, 1)),
        ("BSND", lambda q: q, lambda out: out.flatten(0, 1)),
        ("BNSD_NBSD", lambda q: q.transpose(1, 2), lambda out: out.flatten(1, 2).transpose(0, 1)),
    ],
)
def test_attention_to_the_latent_cache(decode, layout, to_layout, to_rows):
    queries, cache = joined(decode, "query").split(3), joined(decode, "key")
    keys = [cache[ids].view(-1, 1, 576)[:n] for ids, n in zip(TABLE, LENGTHS, strict=True)]
    expected = [dense(q, k, k[..., :512])[0] for q, k in zip(queries, keys, strict=True)]
    decode |= {part: to_layout(decode[part].unflatten(0, (2, 3))) for part in list(decode)[:2]}
    decode |= {"input_layout": layout, "actual_seq_qlen": [3, 6] if "T" in layout else [3]}
    output, _ = torch_npu.npu_fused_infer_attention_score_v2(**decode)
    torch.testing.assert_close(to_rows(output.cpu()), torch.cat(expected))


def with_query(*shape):
    return {"query": random(*shape), "query_rope": random(*shape[:2], 64)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"key_rope": None}, "must come together"),
        (lambda c: {"key_rope": c["key_rope"].half()}, "unsupported dtypes"),
        (lambda c: {"key_rope": random(4, 1, BLOCK, 128)[..., :64]}, "must be contiguous"),
        (lambda c: {"query_rope": random(6, HEADS, 32)}, "query_rope must be"),
        (lambda c: with_query(6, 3, 512) | {"num_query_heads": 3}, r"2\*\*n heads"),
        (lambda c: {"num_key_value_heads": 2}, "one KV head"),
        (lambda c: with_query(6, HEADS, 256) | {"input_layout": "TND"}, "128 or 512"),
        (lambda c: with_query(18, HEADS, 512) | {"actual_seq_qlen": [17, 18]}, "up to 16 rows"),
        (lambda c: {"learnable_sink": random(HEADS)}, "heads up to 128"),
    ],
)
def test_latent_attention_contract(decode, change, message):
    with pytest.raises(RuntimeError, match=f"attention_score_v2: .*{message}"):
        torch_npu.npu_fused_infer_attention_score_v2(**decode | change(decode))


def test_a_prompt_with_rotary_parts_or_with_joined_heads():
    parts = {name: random(5, HEADS, 128) for name in ("query", "key", "value")}
    parts |= {name: random(5, HEADS, 64) for name in ("query_rope", "key_rope")}
    whole = {"query": joined(parts, "query"), "key": joined(parts, "key")}
    whole["value"] = parts["value"].cpu()
    for tensors in (parts, {name: tensor.npu() for name, tensor in whole.items()}):
        results = torch_npu.npu_fused_infer_attention_score(
            **tensors,
            atten_mask=causal_mask(),
            actual_seq_lengths=[5],
            actual_seq_lengths_kv=[5],
            num_heads=HEADS,
            scale=SCALE,
            input_layout="TND",
            sparse_mode=3,
            softmax_lse_flag=True,
        )
        torch.testing.assert_close([result.cpu() for result in results], list(dense(**whole)))


ANGLES = torch.arange(3 * 32.0).view(3, 1, 1, 32)


def turned(x):
    pairs = torch.view_as_complex(x.cpu().unflatten(-1, (32, 2))) * (1j * ANGLES).exp()
    return torch.cat((pairs.real, pairs.imag), dim=-1)


@pytest.fixture
def store():
    return {
        "kv": random(3, 1, 1, 576),
        "gamma": random(512),
        "cos": ANGLES.cos().repeat(1, 1, 1, 2).npu(),
        "sin": ANGLES.sin().repeat(1, 1, 1, 2).npu(),
        "index": ints([6, -1, 0]).long(),
        "k_cache": torch.zeros(2, 4, 1, 64, device="npu"),
        "ckv_cache": torch.zeros(2, 4, 1, 512, device="npu"),
        "cache_mode": "PA",
    }


def test_the_rotation_turns_neighbours(store):
    x = random(3, HEADS, 1, 64)
    result = torch_npu.npu_interleave_rope(x, store["cos"], store["sin"])
    torch.testing.assert_close(result.cpu(), turned(x))
    with pytest.raises(RuntimeError, match="cos and sin must be"):
        torch_npu.npu_interleave_rope(x[:2], store["cos"], store["sin"])


def test_the_cache_write_norms_and_rotates(store):
    *caches, rotary, latent = torch_npu.npu_kv_rmsnorm_rope_cache(**store, is_output_kv=True)
    raw = store["kv"].cpu()[..., :512]
    normed = raw / (raw.square().mean(-1, keepdim=True) + 1e-5).sqrt() * store["gamma"].cpu()
    torch.testing.assert_close(latent.cpu(), normed)
    torch.testing.assert_close(rotary.cpu(), turned(store["kv"][..., 512:]))
    for name, cache, rows in zip(("k_cache", "ckv_cache"), caches, (rotary, latent), strict=True):
        assert cache.data_ptr() == store[name].data_ptr()
        by_slot = cache.cpu().flatten(0, 2)
        assert by_slot.any(1).nonzero().flatten().tolist() == [0, 6]
        assert torch.equal(by_slot[[6, 0]], rows.cpu()[[0, 2], 0, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"index": ints([1, 2, 1]).long()}, "a slot is repeated"),
        (lambda c: {"index": ints([0, 1, 8]).long()}, "outside the cache"),
        (lambda c: {"index": ints([0, 1, 2])}, "must be int64"),
        (lambda c: {"index": c["index"][:2]}, "slots for 3 tokens"),
        (lambda c: {"cos": c["cos"][:2]}, "cos and sin must be"),
        (lambda c: {"k_cache": c["ckv_cache"]}, "a cache must be"),
        (lambda c: {"gamma": c["gamma"].half()}, "unsupported dtypes"),
        (lambda c: {"cache_mode": "Norm"}, "not emulated"),
    ],
)
def test_cache_write_contract(store, change, message):
    with pytest.raises(RuntimeError, match=f"npu_kv_rmsnorm_rope_cache: .*{message}"):
        torch_npu.npu_kv_rmsnorm_rope_cache(**store | change(store))[2].cpu()


def test_a_product_for_each_head():
    x, weight = random(HEADS, 3, 32), random(HEADS, 32, 16)
    result = torch_npu.npu_transpose_batchmatmul(x, weight, perm_y=(1, 0, 2))
    torch.testing.assert_close(result.cpu(), torch.einsum("htl,hlv->thv", x.cpu(), weight.cpu()))
    with pytest.raises(RuntimeError, match="multiples of 16"):
        torch_npu.npu_transpose_batchmatmul(x, weight[..., :8])
