"""What we assume of the NPU's ops and graphs, each as a function that raises if it is untrue.

`python -m ascend_spec.tools.doctor.assumptions NAME` runs one: a false one may hang, or crash.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch_npu
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ascend_spec import ops
from ascend_spec.core.buffers import DraftBuffers, TargetBuffers
from ascend_spec.core.choice import Likeliest
from ascend_spec.core.drafter import Drafter
from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.core.step import Shape, Sizes, StepPlan
from ascend_spec.families import Family
from ascend_spec.ops import hard_rows
from ascend_spec.ops.block_attention import BlockAttention
from ascend_spec.ops.block_case import BlockCase
from ascend_spec_graph.updatable import GraphResources, UpdatableGraph

BLOCK, BLOCKS, HEADS, ROWS = 128, 8, 4, 4
NPU, HALF = torch.device("npu"), torch.bfloat16


def _expect(got: Tensor, wanted: Tensor | list[int]) -> None:
    wanted = torch.as_tensor(wanted).float()
    torch.testing.assert_close(got.cpu().float(), wanted, atol=0.03, rtol=0)


class _Cache:
    """One request with one KV head, and attention over it as the host calls it."""

    def __init__(self, size: int = 128) -> None:
        self.keys, self.values = torch.randn(2, BLOCKS, BLOCK, size).to(HALF)
        self.query = torch.randn(ROWS, HEADS, size).to(HALF)
        self.causal = torch.ones(2048, 2048, dtype=torch.int8).triu(1).to(NPU)
        self.arguments = {
            "key": self.keys.to(NPU),
            "value": self.values.to(NPU),
            "block_table": torch.arange(BLOCKS, dtype=torch.int32)[None].to(NPU),
            "block_size": BLOCK,
            "num_heads": HEADS,
            "num_key_value_heads": 1,
            "scale": size**-0.5,
        }

    def packed(self, keys: int) -> dict[str, Any]:
        own = {"input_layout": "TND", "atten_mask": self.causal, "sparse_mode": 3}
        return (
            self.arguments | own | {"actual_seq_lengths": [ROWS], "actual_seq_lengths_kv": [keys]}
        )

    def one_row(self, keys: int, visible: int | None) -> tuple[Tensor, Tensor]:
        """Output [heads, size] and LSE [heads], for the first query."""
        mask = (
            None
            if visible is None
            else (torch.arange(BLOCKS * BLOCK) >= visible)[None, None].to(NPU)
        )
        output, lse = torch_npu.npu_fused_infer_attention_score(
            self.query[None, :1].to(NPU),
            **self.arguments,
            input_layout="BSND",
            atten_mask=mask,
            softmax_lse_flag=True,
            actual_seq_lengths=[1],
            actual_seq_lengths_kv=[keys],
        )
        return output.view(HEADS, -1), lse.view(HEADS)

    def expected(self, row: int, keys: int, first: int = 0) -> Tensor:
        k, v = (x.flatten(0, 1)[None, first:keys].float() for x in (self.keys, self.values))
        return scaled_dot_product_attention(self.query[row, None].float(), k, v)[0]

    def expected_rows(self, keys: int) -> Tensor:
        return torch.stack([self.expected(row, keys - ROWS + 1 + row) for row in range(ROWS)])


def kernels() -> None:
    """The kernels compile and run, and a graph captures their launch."""
    shape, ids = Shape(ROWS, 1), torch.tensor([10, 11, 12, 13], dtype=torch.int32)
    sizes = Sizes(ROWS - 1, ROWS, 2 * BLOCK, vocab_size=100, layout=KVLayout(BLOCK))
    buffers = DraftBuffers.allocate(sizes, shape, 2, 1, HALF, NPU)
    target = TargetBuffers(ids.to(NPU), (torch.tensor([[5, 2]], dtype=torch.int32).to(NPU),))
    drafter = Drafter(buffers, target, Family(torch.nn.Identity()), Likeliest())
    resources = GraphResources(None, torch_npu.npu.Stream())
    graph = UpdatableGraph(lambda: drafter.fill_metadata(shape, ROWS - 1), resources)
    plan = StepPlan(*np.array([[125], [4], [3], [-1], [0]]))
    buffers.upload(plan)
    buffers.accept(torch.tensor([[11, 77, -1, -1]], dtype=torch.int32).to(NPU), sizes.vocab_size)
    graph.replay(lambda stream: None)
    _expect(buffers.input_ids[:2], [11, 77])
    _expect(buffers.slots[:, 0], [5 * BLOCK + 125, 5 * BLOCK + 127, 2 * BLOCK])


def graph_updates() -> None:
    """An attention task takes longer lengths in each replay, from a stream that waits its turn."""
    npu, cache = torch_npu.npu, _Cache()
    query, attend = cache.query.to(NPU), torch_npu.npu_fused_infer_attention_score.out
    workspace = torch_npu._npu_fused_infer_attention_score_get_max_workspace(
        query, **cache.packed(ROWS)
    )
    fixed = {"workspace": workspace, "out": [torch.empty_like(query), query.new_empty(1)]}
    event, handles = npu.ExternalEvent(), []

    def capture() -> None:
        stream = npu.current_stream()
        event.wait(stream)
        event.reset(stream)
        npu.graph_task_group_begin(stream)
        attend(query, **cache.packed(ROWS), **fixed)
        handles.append(npu.graph_task_group_end(stream))

    def update(stream: torch.Stream) -> None:
        with npu.stream(stream):
            npu.graph_task_update_begin(stream, handles[0])
            attend(query, **cache.packed(lengths[len(results)]), **fixed)
            npu.graph_task_update_end(stream)
            event.record(stream)

    graph, lengths, results = (
        UpdatableGraph(capture, GraphResources(None, npu.Stream())),
        [9, 200, 1000],
        list[Tensor](),
    )
    for _ in lengths:
        graph.replay(update)
        results.append(fixed["out"][0].clone())
    for keys, result in zip(lengths, results, strict=True):
        _expect(result, cache.expected_rows(keys))


def padding_slots() -> None:
    """The KV cache write skips slot -1."""
    _write_with_padding(torch_npu._npu_reshape_and_cache)


def scattered_padding() -> None:
    """The KV cache write of vllm-ascend 0.35 skips slot -1."""
    _write_with_padding(partial(torch_npu.npu_scatter_pa_kv_cache, cache_mode="Norm"))


def _write_with_padding(write: Callable[..., None]) -> None:
    caches = torch.zeros(2, 2, BLOCK, 1, 128, dtype=HALF).to(NPU)
    rows = torch.ones(2, 1, 128, dtype=HALF).to(NPU)
    slots = torch.tensor([-1, 3], dtype=torch.int32).to(NPU)
    write(rows, rows, caches[0], caches[1], slots)
    _expect(caches.cpu().flatten(1, 2).any(-1).nonzero()[:, 1], [3, 3])


def causal_rows() -> None:
    """Each earlier row of a request sees one key fewer, at head sizes 128 and 64."""
    for size in (128, 64):
        cache = _Cache(size)
        output, _ = torch_npu.npu_fused_infer_attention_score(
            cache.query.to(NPU), **cache.packed(6)
        )
        _expect(output, cache.expected_rows(6))


def sliding_window() -> None:
    """With `pre_tokens` = W - 1, each row attends to W keys, and so does a request's only row."""
    cache, keys, window = _Cache(), BLOCK + 2, 3
    band = cache.packed(keys) | {"sparse_mode": 4, "pre_tokens": window - 1, "next_tokens": 0}
    for rows in (ROWS, 1):
        output, _ = torch_npu.npu_fused_infer_attention_score(
            cache.query[:rows].to(NPU), **band | {"actual_seq_lengths": [rows]}
        )
        for row, end in enumerate(range(keys - rows + 1, keys + 1)):
            _expect(output[row], cache.expected(row, end, first=end - window))


def one_row_masks() -> None:
    """Paged BSND attention takes one row a request, with a mask or with none."""
    cache = _Cache()
    _expect(cache.one_row(keys=130, visible=None)[0], cache.expected(0, 130))
    _expect(cache.one_row(keys=9, visible=5)[0], cache.expected(0, 5))


def empty_shards() -> None:
    """A row with no key, or with none visible, has no weight in a merge."""
    cache = _Cache()
    shards = [cache.one_row(5, None), cache.one_row(0, None), cache.one_row(3, visible=0)]
    merged, _ = torch_npu.npu_attention_update(
        [lse for _, lse in shards], [out.float() for out, _ in shards], 0
    )
    _expect(merged, cache.expected(0, 5))


def sampling_kernel() -> None:
    """The sampling kernel keeps and draws what the CPU does."""
    ops.load()
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        hard_rows.self_test(152_064, dtype)


def block_attention() -> None:
    """Attention's log-sum-exp lets our kernel add a block draft's last keys, also in a window."""
    for window, is_causal in ((None, False), (200, False), (200, True)):
        attention = BlockAttention(rows=8, drafts=7, scale=0.1, window=window, is_causal=is_causal)
        BlockCase(attention, heads=8, kv_heads=2, size=128, dtype=HALF).self_test()


ASSUMPTIONS: dict[str, Callable[[], None]] = {
    check.__name__: check
    for check in (
        kernels,
        sampling_kernel,
        graph_updates,
        padding_slots,
        scattered_padding,
        causal_rows,
        sliding_window,
        one_row_masks,
        empty_shards,
        block_attention,
    )
}

if __name__ == "__main__":
    torch.manual_seed(0)
    ASSUMPTIONS[sys.argv[1]]()
