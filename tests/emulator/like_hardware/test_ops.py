"""The ops that only the hardware's code path calls."""

import re

import pytest
import torch
import torch_npu
from torch.nn.functional import rms_norm

from ascend_spec.emulator.device.work import DeviceError


def add_rms_norm_bias(*tensors, epsilon=1e-5):
    on_device = [tensor if tensor is None else tensor.npu() for tensor in tensors]
    return [x.cpu() for x in torch.ops._C_ascend.npu_add_rms_norm_bias(*on_device, epsilon)]


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return [torch.randn(shape) for shape in ((5, 2, 64), (5, 2, 64), (64,), (64,))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("biased", [False, True])
def test_add_rms_norm_bias(inputs, dtype, biased):
    x1, x2, gamma, beta = (tensor.to(dtype) for tensor in inputs)
    y, rstd, total = add_rms_norm_bias(x1, x2, gamma, beta if biased else None)
    exact = rms_norm(x1.double() + x2.double(), (64,), gamma.double(), 1e-5) + beta * biased
    assert torch.equal(total, x1 + x2)
    assert (y.dtype, rstd.dtype, rstd.shape) == (dtype, torch.float32, (5, 2, 1))
    step = 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(y.double(), exact, rtol=step, atol=step)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a, b, g, c: (a, b[:1], g, c), "one shape"),
        (lambda a, b, g, c: (a[:0], b[:0], g, c), "not be empty"),
        (lambda a, b, g, c: (a, b, g[:32], None), "gamma must match"),
        (lambda a, b, g, c: (a, b, g, c[:32]), "beta must be shaped"),
        (lambda a, b, g, c: (a, b, g.half(), c), "unsupported dtypes"),
    ],
)
def test_add_rms_norm_bias_refuses(inputs, spoil, message):
    with pytest.raises(DeviceError, match=f"npu_add_rms_norm_bias: .*{message}"):
        add_rms_norm_bias(*spoil(*inputs))


def test_quantising():
    x = torch.tensor([[1.0, -254.0, 100.0], [0.5, 0.1, 0.0]]).half().npu()
    values, scales = torch_npu.npu_dynamic_quant(x)
    assert values.tolist() == [[0, -127, 50], [127, 25, 0]]
    assert scales.tolist() == pytest.approx([2, 0.5 / 127])
    twos = torch.full((3,), 2.0).half().npu()
    assert torch_npu.npu_quantize(x, twos, twos, torch.qint8, -1, False)[0].tolist() == [
        4,
        -128,
        127,
    ]
    assert torch_npu.npu_quantize(x, twos, None, torch.int8, -1)[0].tolist() == [0, -127, 50]
    with pytest.raises(DeviceError, match="quant_mode: not emulated"):
        torch_npu.npu_dynamic_quant(x, quant_mode="pertensor")


def test_an_op_that_is_only_traced_cannot_run(inputs):
    with pytest.raises(NotImplementedError, match="does not implement npu::npu_add_rms_norm_cast"):
        torch_npu.npu_add_rms_norm_cast(*(tensor.npu() for tensor in inputs[:3]))


def test_a_device_print_shows_each_replays_values(capsys):
    count, graph = torch.zeros(1, dtype=torch.int32).npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        torch.ops._C_ascend.device_print("count")
        torch.ops._C_ascend.device_print_tensor(count.add_(1))
    assert not capsys.readouterr().out
    for _ in range(2):
        graph.replay()
    torch.npu.synchronize()
    assert re.findall(r"count|\d(?=\])", capsys.readouterr().out) == ["count", "1", "count", "2"]
