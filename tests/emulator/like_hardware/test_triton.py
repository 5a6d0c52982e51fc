"""Triton's kernels on the emulated NPU: their launches, arithmetic, memory and CANN's dialect."""

import npugraph_ex
import numpy as np
import pytest
import torch
import torch_npu._inductor  # noqa: F401  # as the host does
import triton
import triton.language as tl
from triton.language.extra.cann.extension import extract_slice, get_element, insert_slice

from ascend_spec.emulator.device.work import DeviceError


@triton.jit
def scale(source, target, factor, count, BLOCK: tl.constexpr = 4):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < count) * factor, at < count)


@pytest.fixture
def x():
    return torch.arange(6.0).npu()


def test_a_launch_is_counted_and_waits_for_nothing(x, counted):
    counted()
    scale[lambda meta: (triton.cdiv(6, meta["BLOCK"]),)](x, x, 2.0, np.int64(6), multibuffer=False)
    assert counted() == {"launches": 1}
    assert x.tolist() == [0, 2, 4, 6, 8, 10]


def test_a_kernel_runs_behind_the_copy_ahead_of_it(x):
    source = torch.ones(6).pin_memory()
    x.copy_(source, non_blocking=True)
    scale[(2,)](x, x, 2.0, 6)
    source.fill_(5)
    assert x.tolist() == [10] * 6


def test_a_captured_kernel_runs_at_each_replay_and_not_before(x):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        scale[(2,)](x, x, 2.0, 6)
    assert x[1].item() == 1
    graph.replay()
    graph.replay()
    assert x[1].item() == 4


def test_a_captured_kernel_keeps_no_tensor_alive(x):
    graph, source = torch.npu.NPUGraph(), x.clone()
    with torch.npu.graph(graph):
        scale[(2,)](source, x, 2.0, 6)
    del source
    graph.replay()
    with pytest.raises(DeviceError, match="triton::scale uses device memory that has been freed"):
        torch.npu.synchronize()


def test_npugraph_ex_compiles_a_function_that_launches_a_kernel(x):
    def tripled(values):
        result = torch.empty_like(values)
        scale[(2,)](values, result, 2.0, len(values))
        return result + values

    config = npugraph_ex.CompilerConfig()
    config.force_eager = True  # the host captures it itself
    backend = npugraph_ex.get_npu_backend(compiler_config=config)
    compiled, graph = torch.compile(tripled, backend=backend, fullgraph=True), torch.npu.NPUGraph()
    assert compiled(x).tolist() == [0, 3, 6, 9, 12, 15]
    with torch.npu.graph(graph):
        result = compiled(x)
    x.fill_(1)
    graph.replay()
    assert result.tolist() == [3] * 6


def test_a_warm_up_runs_nothing(x):
    scale.warmup(x, x, 2.0, 6, grid=(2,))
    assert x[1].item() == 1


def test_autotuning_runs_the_kernel_once(x):
    configs = [triton.Config({"BLOCK": size}) for size in (8, 2)]
    triton.autotune(configs, key=["count"])(scale)[(1,)](x, x, 2.0, 6)
    assert x.tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("grid", [(0,), (2, 0), (65536,), (256, 256), (1, 1, 1, 1)])
def test_a_grid_that_the_npu_cannot_launch_is_refused(x, grid):
    with pytest.raises(DeviceError, match="triton::scale: a grid has 1 to 65535 programs"):
        scale[grid](x, x, 2.0, 6)


def test_a_host_tensor_is_refused(x):
    with pytest.raises(DeviceError, match="triton::scale: expected NPU tensors"):
        scale[(2,)](x.cpu(), x, 2.0, 6)


def test_a_stray_load_gives_poison_and_a_stray_store_is_an_error():
    @triton.jit
    def move(source, source_at, target, target_at):
        tl.store(target + target_at, tl.load(source + source_at))

    x = torch.zeros(128).npu()
    move[(1,)](x, -1, x, 127)
    assert x.isnan().tolist() == [False] * 127 + [True]
    with pytest.raises(DeviceError, match="triton::move: a store lies outside"):
        move[(1,)](x, 0, x, 128)


def test_a_kernel_may_follow_an_address_that_it_loaded(x):
    @triton.jit
    def poke(addresses):
        tl.store(tl.load(addresses).to(tl.pointer_type(tl.float32)), 7.0)

    poke[(1,)](torch.tensor([x.data_ptr()]).npu())
    assert x[0].item() == 7


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_rounds_as_torch_does(dtype):
    @triton.jit
    def compute(wide, narrow, products, N: tl.constexpr):
        at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
        a = tl.load(wide + at).to(narrow.dtype.element_ty)
        tl.store(narrow + at, tl.where(a < 0, a * a, a + 1.5))
        tl.store(products + at, tl.dot(a, a))

    wide = torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    narrow, products = torch.empty(16, 16, dtype=dtype, device="npu"), torch.empty(16, 16).npu()
    compute[(1,)](wide.npu(), narrow, products, 16)
    a = wide.to(dtype)
    assert torch.equal(narrow.cpu(), torch.where(a < 0, a * a, a + 1.5))
    torch.testing.assert_close(products.cpu(), a.float() @ a.float())


def test_a_comparison_is_boolean_and_so_is_a_flag(x):
    @triton.jit
    def keep_large(values, wanted):
        at = tl.arange(0, 6)  # no power of two
        tl.store(values + at, 0.0, (tl.load(values) < 1) & wanted & (tl.load(values + at) < 3))

    keep_large[(1,)](x, False)
    assert x.tolist() == [0, 1, 2, 3, 4, 5]
    keep_large[(1,)](x, True)
    assert x.tolist() == [0, 0, 0, 3, 4, 5]


@triton.jit
def shuffle(values, column):
    at = tl.arange(0, 2)[:, None] * 3 + tl.arange(0, 3)[None, :]
    block = tl.load(values + at)
    corners = extract_slice(block, offsets=(0, 0), sizes=(2, 2), strides=(1, 2))
    changed = insert_slice(block, corners * 10, (0, 1), (2, 2), (1, 1))
    tl.store(values + at, changed + get_element(block, (1, column)))


def test_slices_of_a_block(x):
    shuffle[(1,)](x, 1)
    assert (x - 4).tolist() == [0, 0, 20, 3, 30, 50]


@pytest.mark.parametrize("column", [-1, 3])
def test_an_element_outside_its_block_is_an_error(x, column):
    with pytest.raises(DeviceError, match=r"triton::shuffle: .* outside a block of 3"):
        shuffle[(1,)](x, column)
