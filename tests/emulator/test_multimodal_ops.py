"""M-RoPE and the encoder's ops, against transformers."""

import pytest
import torch
import torch_npu
from torch.nn.functional import conv3d, rms_norm
from transformers.models.qwen2_vl.modeling_qwen2_vl import apply_multimodal_rotary_pos_emb
from transformers.models.qwen3_5.modeling_qwen3_5 import apply_rotary_pos_emb
from transformers.models.qwen3_vl.modeling_qwen3_vl import Qwen3VLTextRotaryEmbedding

from ascend_spec.emulator.device.work import DeviceError

ROWS, HEAD = 5, 128


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def table(angles):
    return torch.cat([angles.cos(), angles.sin()], dim=-1)


def both_halves(angles):
    return angles.cos().tile(2), angles.sin().tile(2)


@pytest.mark.parametrize(("sections", "has_gate"), [([24, 20, 20], False), ([11, 11, 10], True)])
def test_the_fused_split_norm_and_mrope(sections, has_gate):
    q, gate, k, v = (torch.randn(ROWS, heads, HEAD) for heads in (2, 2, 1, 1))
    gammas, angles = torch.randn(2, HEAD), torch.randn(3, ROWS, sum(sections))
    parts = [torch.cat([q, gate], dim=-1) if has_gate else q, k, v]
    qkv = torch.cat([part.flatten(1) for part in parts], dim=1)
    results = torch.ops.vllm.triton_split_qkv_rmsnorm_mrope(
        *(x.npu() for x in (qkv, *gammas, table(angles))),
        *(2, 1, HEAD, 1e-6, sections, True),
        rope_dim=2 * sum(sections),
        has_gate=has_gate,
    )
    own = Qwen3VLTextRotaryEmbedding.apply_interleaved_mrope(None, angles, sections)
    normed = (rms_norm(x, (HEAD,), gamma, 1e-6) for x, gamma in zip((q, k), gammas, strict=True))
    wanted = [*apply_rotary_pos_emb(*normed, *both_halves(own)), v, gate[:, : 2 * has_gate]]
    for result, heads in zip(results, wanted, strict=True):
        torch.testing.assert_close(result.cpu(), heads.flatten(1))


def test_mrope_in_sections():
    q, k = torch.randn(2, ROWS, HEAD)
    angles, positions = torch.randn(9, HEAD // 2), torch.randint(9, (3, ROWS))
    inputs = [x.npu() for x in (positions, q, k, table(angles))]
    results = torch_npu.npu_mrope(*inputs, HEAD, mrope_section=[16, 24, 24])
    wanted = apply_multimodal_rotary_pos_emb(
        q[:, None], k[:, None], *both_halves(angles[positions]), [16, 24, 24]
    )
    for result, heads in zip(results, wanted, strict=True):
        torch.testing.assert_close(result.cpu(), heads[:, 0])
    with pytest.raises(DeviceError, match="mrope_section must be one of"):
        torch_npu.npu_mrope(*inputs, HEAD, mrope_section=[32, 16, 16])
    with pytest.raises(DeviceError, match=r"positions must be \(5,\)"):
        torch_npu.npu_mrope(*inputs, HEAD)


def test_rotary_mul():
    x, (cos, sin) = torch.randn(2, ROWS, 3, 72), both_halves(torch.randn(1, ROWS, 36))
    inputs = [each.npu() for each in (x, cos[:, :, None], sin[:, :, None])]
    wanted, _ = apply_rotary_pos_emb(x, x, cos, sin, unsqueeze_dim=2)
    torch.testing.assert_close(torch_npu.npu_rotary_mul(*inputs).cpu(), wanted)
    with pytest.raises(DeviceError, match="r1 and r2 do not fit"):
        torch_npu.npu_rotary_mul(inputs[0][:, 1:], *inputs[1:])


def test_convolution_and_complex_views():
    x, weight = torch.randn(ROWS, 3, 2, 4, 4), torch.randn(6, 3, 2, 4, 4)
    torch.testing.assert_close(conv3d(x.npu(), weight.npu()).cpu(), conv3d(x, weight))
    pairs = torch.tensor([[1.0, 2.0]]).npu()
    torch.view_as_complex(pairs).mul_(torch.view_as_complex(pairs.clone()))
    assert torch.view_as_real(torch.view_as_complex(pairs)).tolist() == [[-3, 4]]
