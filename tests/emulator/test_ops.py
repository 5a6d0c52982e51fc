"""The vendor ops give the documented results, and refuse what their contracts forbid."""

import pytest
import torch
import torch_npu
from torch.nn.functional import scaled_dot_product_attention

HEADS, KV_HEADS, SIZE, BLOCK = 4, 2, 128, 128
TABLE = [[2, 0], [1, 3]]
attention = torch_npu.npu_fused_infer_attention_score


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device="npu")


@pytest.fixture
def call():
    """Two requests: 3 rows over 130 keys, and 3 rows over 5."""
    torch.manual_seed(0)
    return {
        "query": torch.randn(6, HEADS, SIZE).npu(),
        "key": torch.randn(4, BLOCK, KV_HEADS * SIZE).npu(),
        "value": torch.randn(4, BLOCK, KV_HEADS * SIZE).npu(),
        "atten_mask": torch.ones(2048, 2048, dtype=torch.int8).triu(1).npu(),
        "block_table": ints(TABLE),
        "actual_seq_lengths": [3, 6],
        "actual_seq_lengths_kv": [130, 5],
        "num_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "scale": SIZE**-0.5,
        "input_layout": "TND",
        "sparse_mode": 3,
        "block_size": BLOCK,
    }


def batched(call, mask=None):
    return call | {
        "query": call["query"].view(2, 3, HEADS, SIZE),
        "input_layout": "BSND",
        "actual_seq_lengths": [3],
        "sparse_mode": 0,
        "atten_mask": mask,
    }


def dense(call, visible):
    results = []
    for request, length in enumerate(call["actual_seq_lengths_kv"]):
        query = call["query"].cpu().float().view(2, 3, HEADS, SIZE)[request]
        key, value = (
            call[name].cpu().float()[TABLE[request]].view(-1, KV_HEADS, SIZE)[:length]
            for name in ("key", "value")
        )
        heads_first = (tensor.transpose(0, 1) for tensor in (query, key, value))
        mask = visible(request, length)
        results.append(scaled_dot_product_attention(*heads_first, mask, enable_gqa=True))
    return torch.cat(results, dim=1).transpose(0, 1)


def causal(request, length):
    return torch.ones(3, length, dtype=torch.bool).tril(length - 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_paged_causal_attention(call, dtype):
    call |= {name: call[name].to(dtype) for name in ("query", "key", "value")}
    torch.testing.assert_close(attention(**call)[0].cpu(), dense(call, causal).to(dtype))


def test_banded_attention(call):
    output, _ = attention(**call | {"sparse_mode": 4, "pre_tokens": 2, "next_tokens": 0})
    band = dense(call, lambda request, length: causal(request, length).triu(length - 5))
    torch.testing.assert_close(output.cpu(), band)


def test_a_sink_takes_its_share_of_the_softmax(call):
    output, lse = attention(**call, softmax_lse_flag=True)
    sinks = torch.randn(HEADS).npu()
    renamed = {
        "actual_seq_qlen": call.pop("actual_seq_lengths"),
        "actual_seq_kvlen": call.pop("actual_seq_lengths_kv"),
        "num_query_heads": call.pop("num_heads"),
        "softmax_scale": call.pop("scale"),
    }
    sunk, _ = torch_npu.npu_fused_infer_attention_score_v2(**call, **renamed, learnable_sink=sinks)
    torch.testing.assert_close(sunk.cpu(), (output * (lse - sinks[:, None]).sigmoid()).cpu())


def test_custom_mask(call):
    mask = torch.rand(2, 3, 256) < 0.3
    output, _ = attention(**batched(call, mask.npu()))
    expected = dense(call, lambda request, length: ~mask[request, :, :length])
    torch.testing.assert_close(output.cpu().flatten(0, 1), expected)


def test_shards_merge_and_an_empty_shard_has_no_weight(call):
    call = batched(call) | {"softmax_lse_flag": True}
    shards = [
        attention(**call | {"block_table": ints(table), "actual_seq_lengths_kv": lengths})
        for table, lengths in (([[2], [1]], [128, 5]), ([[0], [3]], [2, 0]))
    ]
    assert (shards[1][1][1] == torch.inf).all()
    lse = [lse.transpose(1, 2).flatten() for _, lse in shards]
    merged, _ = torch_npu.npu_attention_update(lse, [out.view(-1, SIZE) for out, _ in shards], 0)
    torch.testing.assert_close(merged.cpu().view(6, HEADS, SIZE), dense(call, lambda *_: None))


def outputs(call):
    return [torch.empty_like(call["query"]), torch.empty(1, device="npu")]


def test_attention_overwrites_its_workspace(call):
    workspace = torch_npu._npu_fused_infer_attention_score_get_max_workspace(**call).zero_()
    attention.out(**call, workspace=workspace, out=outputs(call))
    assert workspace.all()
    with pytest.raises(RuntimeError, match="workspace is too small"):
        attention.out(**call, workspace=workspace[1:], out=outputs(call))


def mask_of(*shape):
    return torch.zeros(shape, dtype=torch.bool, device="npu")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"actual_seq_lengths": [3, 3]}, "last query length must equal T"),
        (lambda c: {"actual_seq_lengths": [7, 6]}, "must be cumulative"),
        (lambda c: {"actual_seq_lengths_kv": [130]}, "too few KV lengths"),
        (lambda c: {"actual_seq_lengths_kv": [257, 5]}, "exceeds the block table"),
        (lambda c: {"block_table": ints(TABLE[:1])}, "too few block-table rows"),
        (lambda c: {"block_table": ints(TABLE).long()}, "must be 2-D int32"),
        (lambda c: {"block_table": ints(TABLE).T}, "block_table must be contiguous"),
        (lambda c: {"block_table": ints(TABLE).cpu()}, "expected NPU tensors"),
        (lambda c: {"block_table": ints([[2, 4], [1, 3]])}, "lie outside the cache"),
        (lambda c: {"block_table": ints([[2, 0], [-1, 3]])}, "lie outside the cache"),
        (lambda c: {"block_size": 64}, "blocks must be"),
        (lambda c: {"query": c["query"].half()}, "unsupported dtypes"),
        (lambda c: {"num_key_value_heads": 3}, "equally many heads"),
        (lambda c: {"num_heads": 8}, "num_heads must match"),
        (lambda c: {"input_layout": "BSND"}, "the query is not BSND"),
        (lambda c: {"input_layout": "BNSD"}, "layout BNSD is not emulated"),
        (lambda c: {"atten_mask": None}, "needs a mask"),
        (lambda c: {"atten_mask": mask_of(6, 256)}, "needs a 2048 x 2048 mask"),
        (lambda c: {"atten_mask": c["atten_mask"].half()}, "must be 8-bit"),
        (lambda c: {"atten_mask": 1 - c["atten_mask"]}, "ones above the diagonal"),
        (lambda c: {"sparse_mode": 0}, "TND takes no custom mask"),
        (lambda c: batched(c, mask_of(2, 3, 130)), "must cover 256 keys"),
        (lambda c: batched(c, mask_of(2, 2, 256)), "fewer rows than the query"),
        (lambda c: batched(c, mask_of(3, 3, 256)), "the mask has 3 requests"),
    ],
)
def test_attention_contract(call, change, message):
    with pytest.raises(RuntimeError, match=f"npu_fused_infer_attention_score: .*{message}"):
        attention(**call | change(call))[0].cpu()


@pytest.fixture
def write():
    caches = [torch.zeros(2, 4, 1, 16, device="npu") for _ in range(2)]
    tokens = torch.arange(1.0, 4.0, device="npu")[:, None, None].expand(3, 1, 16)

    def write(slots):
        torch_npu._npu_reshape_and_cache(tokens, -tokens, *caches, slots)
        return [cache[..., 0].flatten().tolist() for cache in caches]

    return write


def test_a_negative_slot_is_skipped(write):
    assert write(ints([6, -1, 0])) == [[3, 0, 0, 0, 0, 0, 1, 0], [-3, 0, 0, 0, 0, 0, -1, 0]]


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        (lambda: ints([0, 1, 8]), "outside the cache"),
        (lambda: ints([0, 1, 2]).long(), "must be int32"),
        (lambda: ints([0, 1]), "slots for 3 tokens"),
    ],
)
def test_cache_write_contract(write, slots, message):
    with pytest.raises(RuntimeError, match=f"_npu_reshape_and_cache: .*{message}"):
        write(slots())


def test_a_position_past_the_rotary_table():
    query, key, table = (torch.ones(rows, 16, device="npu") for rows in (1, 1, 4))
    with pytest.raises(RuntimeError, match=r"_npu_rotary_embedding: .*outside the rotary table"):
        torch_npu._npu_rotary_embedding(ints([4]), query, key, 16, table, True)


def test_top_k_then_top_p():
    logits = torch.tensor([[0.1, 0.4, 0.3, 0.2]] * 2).log().npu()
    kept = torch_npu.npu_top_k_top_p(logits, p=torch.tensor([1, 0.7]).npu(), k=ints([3, 3]))
    assert kept.isfinite().tolist() == [[False, True, True, True], [False, True, True, False]]
