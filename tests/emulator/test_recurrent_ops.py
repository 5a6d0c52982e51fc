"""The ops of a recurrent layer equal transformers', and index their states as the NPU's do."""

import pytest
import torch
from torch.nn.functional import conv1d, normalize, pad, rms_norm, silu, softplus
from transformers.models.qwen3_next.modeling_qwen3_next import torch_recurrent_gated_delta_rule

from ascend_spec.emulator.device.work import DeviceError

C = torch.ops._C_ascend
CHANNELS, SIZE = 16, 8


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32).npu()


class Convolution:
    def __init__(self, width=4):
        self.weight, self.states = torch.randn(width, CHANNELS), torch.randn(3, 6, CHANNELS).npu()

    def dense(self, x):
        return silu(conv1d(pad(x.T, (3, 0)), self.weight.T[:, None], groups=CHANNELS)).T

    def __call__(self, x, starts, slots, has_state=None, accepted=None):
        output, mode = torch.full_like(x, torch.nan).npu(), int(has_state is None)
        lists = (starts, slots, has_state, accepted)
        C.npu_causal_conv1d_custom(
            output, x.npu(), self.weight.npu(), self.states, None, *lists, 1, -1, mode
        )
        return output.cpu()


@pytest.mark.parametrize("accepted", [1, 2, 3, 4])
def test_the_convolution_goes_on_from_the_accepted_rows(accepted):
    convolve, x = Convolution(), torch.randn(13, CHANNELS)
    outputs = [
        convolve(x[:2], ints(0, 2), ints(1), has_state=ints(0)),
        convolve(x[2:7], ints(0, 5), ints(1), has_state=ints(1)),
        convolve(x[7:11], ints(0, 4), ints([1, 0, 2, 2]), accepted=ints(1))[:accepted],
        convolve(x[11:], ints(0, 2), ints(1), accepted=ints(accepted)),
    ]
    expected = convolve.dense(torch.cat([x[: 7 + accepted], x[11:]]))
    torch.testing.assert_close(torch.cat(outputs), expected)


def test_the_convolution_skips_padding():
    convolve = Convolution()
    before = convolve.states.cpu()
    output = convolve(torch.randn(4, CHANNELS), ints(0, 2, 2), ints(-1, 0), accepted=ints(1, 1))
    assert output.isnan().all()
    assert torch.equal(convolve.states.cpu(), before)


def test_a_decode_with_as_many_rows_as_requests_ignores_the_starts():
    output = Convolution()(torch.randn(2, CHANNELS), ints(0, 0, 0), ints(0, 1))
    assert output.isfinite().all()


@pytest.mark.parametrize(
    ("width", "starts", "slot", "message"),
    [
        (3, (0, 4), 1, "need a width of 4"),
        (4, (0, 5), 1, "outside the rows"),
        (4, (0, 4), 3, "no slot 3"),
    ],
)
def test_the_convolution_fails(width, starts, slot, message):
    with pytest.raises(DeviceError, match=message):
        Convolution(width)(torch.randn(4, CHANNELS), ints(*starts), ints(slot), accepted=ints(1))


def rows(count, size=SIZE):
    query, key = normalize(torch.randn(2, count, 2, size), dim=-1)
    gates = {"g": -torch.rand(count, 4) / 9, "beta": torch.rand(count, 4)}
    return {"query": query, "key": key, "value": torch.randn(count, 4, size), **gates}


def dense_rule(inputs, state):
    """The output, and the last state. States are [heads, v, k]."""
    own = {name: x[None] for name, x in inputs.items()}
    own |= {name: own[name].repeat_interleave(2, 2) for name in ("query", "key")}
    output, last = torch_recurrent_gated_delta_rule(
        **own, initial_state=state.mT[None], output_final_state=True
    )
    return output[0], last[0].mT


def recur(inputs, states, lengths, slots, accepted):
    return C.npu_recurrent_gated_delta_rule(
        **{name: x.npu() for name, x in inputs.items()},
        state=states,
        scale=SIZE**-0.5,
        actual_seq_lengths=ints(*lengths),
        ssm_state_indices=ints(*slots),
        num_accepted_tokens=ints(*accepted),
    ).cpu()


def test_the_delta_rule_has_one_slot_a_row_and_starts_from_the_accepted_one():
    inputs, before, slots = rows(6), torch.randn(7, 4, SIZE, SIZE), [5, 1, 6, 2, 4, 0]
    states = before.npu()
    output = recur(inputs, states, (0, 2, 0, 3), slots, accepted=(2, 1, 3))
    for start, end, first in ((0, 2, 1), (2, 5, 4)):
        for row in range(start, end):
            own = {name: x[start : row + 1] for name, x in inputs.items()}
            expected, state = dense_rule(own, before[first])
            torch.testing.assert_close(output[row], expected[-1])
            torch.testing.assert_close(states[slots[row]].cpu(), state)
    assert output[5].isnan().all()
    assert torch.equal(states.cpu()[[0, 3]], before[[0, 3]])


@pytest.mark.parametrize(
    ("count", "slots", "accepted", "message"),
    [
        (2, [0, 1], 3, "3 tokens were accepted, but 2 rows follow"),
        (2, [0, 1], 0, "0 tokens were accepted"),
        (17, [0] * 17, 1, "16 is the limit"),
        (2, [0, -1], 1, "no such slots"),
        (2, [0], 1, "one state slot a row"),
    ],
)
def test_the_delta_rule_fails_where_the_kernel_gives_up(count, slots, accepted, message):
    with pytest.raises(DeviceError, match=message):
        recur(rows(count), torch.zeros(2, 4, SIZE, SIZE).npu(), (0, count), slots, [accepted])


def test_the_delta_rule_has_no_float16():
    inputs = {name: x if name == "g" else x.half() for name, x in rows(1).items()}
    with pytest.raises(DeviceError, match="must be bfloat16"):
        recur(inputs, torch.zeros(1, 4, SIZE, SIZE).npu(), (0, 1), [0], [1])


def test_the_gates():
    (a_log, bias), (a, b) = torch.randn(2, 4), torch.randn(2, 3, 4).bfloat16()
    g, beta = C.npu_fused_gdn_gating(*(x.npu() for x in (a_log, a, b, bias)))
    torch.testing.assert_close(g.cpu(), -a_log.exp() * softplus(a + bias)[None])
    torch.testing.assert_close(beta.cpu(), b.sigmoid()[None])
    with pytest.raises(DeviceError, match="unsupported dtypes"):
        C.npu_fused_gdn_gating(*(x.npu() for x in (a_log, a, b, bias.bfloat16())))


def test_the_norm_by_one_plus_its_weight():
    x, weight = torch.randn(3, 2, SIZE), torch.randn(SIZE)
    y, rstd = C.npu_gemma_rms_norm(x.npu(), weight.npu(), 1e-5)
    torch.testing.assert_close(y.cpu(), rms_norm(x, (SIZE,), 1 + weight, 1e-5))
    assert rstd.shape == (3, 2, 1)
