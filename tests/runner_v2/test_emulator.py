"""What the emulated NPU has for vllm-ascend 0.35 alone."""

from unittest.mock import patch

import pytest
import torch
import torch_npu

from ascend_spec.emulator.device.work import DeviceError

pytestmark = pytest.mark.emulated

BLOCKS, BLOCK, HEAD = 3, 128, 64


def interleaved_caches():
    """As the host lays them out: each block of keys is followed by its values."""
    both = torch.zeros(BLOCKS, 2, BLOCK, 1, HEAD, dtype=torch.bfloat16).npu()
    return both[:, 0], both[:, 1]


def test_rows_that_were_scattered_are_gathered_back_and_padding_is_skipped():
    caches, rows = interleaved_caches(), torch.randn(2, 4, 1, HEAD).bfloat16()
    slots = torch.tensor([2 * BLOCK, -1, 2 * BLOCK + 1, 2 * BLOCK + 2], dtype=torch.int32).npu()
    torch_npu.npu_scatter_pa_kv_cache(*rows.npu(), *caches, slots, cache_mode="Norm")
    table, lengths = (torch.tensor(x, dtype=torch.int32).npu() for x in ([[2]], [3]))
    gathered = torch.empty(2, 3, 1, HEAD, dtype=torch.bfloat16).npu()
    torch_npu.npu_gather_pa_kv_cache(*caches, table, lengths, *gathered)
    assert torch.equal(gathered.cpu(), rows[:, [0, 2, 3]])
    assert [cache.cpu().any(-1).sum() for cache in caches] == [3, 3]


def test_a_write_needs_the_plain_layout_and_whole_blocks():
    keys, values = interleaved_caches()
    rows, slots = keys.new_ones(2, 1, 1, HEAD), torch.zeros(1, dtype=torch.int32).npu()
    with pytest.raises(DeviceError, match="PA_NZ"):
        torch_npu.npu_scatter_pa_kv_cache(*rows, keys, values, slots)
    with pytest.raises(DeviceError, match="each block of key_cache must be contiguous"):
        torch_npu.npu_scatter_pa_kv_cache(*rows, keys[:, ::2], values, slots, cache_mode="Norm")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("width", "in_halves"), [(HEAD, True), (HEAD // 2, True), (HEAD, False)])
def test_the_quick_rotation_is_the_kernels_to_the_bit(dtype, width, in_halves):
    import vllm_ascend.ops  # noqa: F401  (the host's modules import each other in this order)
    from vllm_ascend.ops.triton import rope, triton_utils

    triton_utils.init_device_properties_triton()
    torch.manual_seed(0)
    q, k, table = (torch.randn(6, *shape).to(dtype) for shape in ((3, HEAD), (1, HEAD), (width,)))
    angles = {"cos_sin_cache": table.npu(), "positions": torch.randperm(6).npu()}

    def rotated():
        own = rope.rope_forward_triton(q.npu(), k.npu(), **angles, is_neox_style=in_halves)
        return torch.cat(own, 1).cpu()

    kernel, quick = rope._triton_rope, rotated()
    with patch.object(kernel, "_interpret", kernel._interpret.args[0]):
        assert torch.equal(quick, rotated())
    assert not torch.equal(quick, torch.cat([q, k], 1))


def test_a_product_may_have_a_wider_type_than_its_factors():
    x = torch.randn(4, 300).bfloat16()
    found = torch.mm(x.npu(), x.T.npu(), out_dtype=torch.float32).cpu()
    torch.testing.assert_close(found, x.float() @ x.float().T)


def test_an_aten_op_with_no_cpu_kernel_is_named():
    x = torch.ones(1, 2, 2).bfloat16().npu()
    with pytest.raises(
        (NotImplementedError, DeviceError), match=r"emulated.*bmm\.dtype|bmm\.dtype.*emulated"
    ):
        torch.bmm(x, x, out_dtype=torch.float32).cpu()
