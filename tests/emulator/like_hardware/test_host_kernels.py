"""vllm-ascend's own Triton kernels give what plain torch gives."""

from types import SimpleNamespace

import pytest
import torch
import vllm_ascend.ops  # noqa: F401  # defines torch.ops.vllm.*
from torch.nn.functional import rms_norm
from vllm_ascend.ascend_config import AscendConfig
from vllm_ascend.ops.triton import reject_sample, rope, triton_utils

triton_utils.init_device_properties_triton()
HEAD = 128


def rotated(heads, table):
    cos, sin = table[:, None].float().chunk(2, -1)
    a, b = heads.float().chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rotary_embedding_of_more_rows_than_cores(dtype):
    rows = triton_utils.get_vectorcore_num() + 2
    q, k, table = (torch.randn(rows, *shape).to(dtype) for shape in ((3, HEAD), (1, HEAD), (HEAD,)))
    positions = torch.randperm(rows)
    results = rope.rope_forward_triton(
        q.npu(), k.npu(), cos_sin_cache=table.npu(), positions=positions.npu(), rope_dim=HEAD
    )
    for result, heads in zip(results, (q, k), strict=True):
        assert torch.equal(result.cpu(), rotated(heads, table[positions]).to(dtype))


def test_the_fused_split_norm_and_rotation():
    qkv, table, gamma = (
        torch.randn(shape).bfloat16() for shape in ((3, 4 * HEAD), (9, HEAD), HEAD)
    )
    positions = torch.tensor([8, 0, 5])
    on_device = [tensor.npu() for tensor in (qkv, table, positions, gamma, gamma)]
    q, k, v = torch.ops.vllm.qkv_rmsnorm_rope(*on_device, 2 * HEAD, HEAD, HEAD, 1e-5)
    normed = rms_norm(qkv.view(3, 4, HEAD)[:, :3].float(), (HEAD,), gamma.float(), 1e-5)
    expected = rotated(normed, table[positions]).flatten(1)
    torch.testing.assert_close(torch.cat([q, k], 1).cpu().float(), expected, rtol=0.02, atol=0.06)
    assert torch.equal(v.cpu(), qkv[:, 3 * HEAD :])


@pytest.mark.parametrize("requests", [3, 50])  # with 50, a program takes two, and some take none
def test_greedy_verification(requests):
    drafts, targets = torch.randint(2, (2, requests, 3), dtype=torch.int32)
    bonus = torch.full((requests, 1), 9, dtype=torch.int32)
    output = torch.full((requests, 4), -1, dtype=torch.int32).npu()
    ends = torch.arange(1, requests + 1, dtype=torch.int32) * 3
    grid, block = reject_sample.cal_grid_and_block_size(requests)
    arguments = [tensor.npu() for tensor in (ends, drafts, targets, bonus)]
    reject_sample.rejection_greedy_sample_triton[(grid,)](
        output, *arguments, None, requests, 3, block
    )
    accepted = (drafts == targets).cumprod(1).sum(1, keepdim=True)
    expected = torch.cat([targets, bonus], 1).masked_fill(torch.arange(4) > accepted, -1)
    assert torch.equal(output.cpu(), expected)


@pytest.mark.parametrize("name", ["enable_static_kernel", "fuse_allreduce_rms"])
def test_a_setting_that_needs_a_card_is_refused(name):
    asked = SimpleNamespace(additional_config={"ascend_compilation_config": {name: True}})
    with pytest.raises(ValueError, match=f"does not support {name}"):
        AscendConfig(asked)
