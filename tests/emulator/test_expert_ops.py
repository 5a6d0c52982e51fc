"""The ops of experts and of quantised layers, against plain arithmetic and their contracts."""

import pytest
import torch
import torch_npu
from torch.nn.functional import silu

from ascend_spec.emulator.device.work import DeviceError
from tests.models.quantised import eight_bits, four_bits

host_ops = torch.ops._C_ascend
BY_ROWS = {"split_item": 2, "group_type": 0, "group_list_type": 1}
COUNTS, OWNERS = [2, 0, 3], [0, 0, 2, 2, 2]  # of six rows, so the last belongs to no expert


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def npu(values, dtype=None):
    return torch.as_tensor(values, dtype=dtype).npu()


def gate(logits, k=2, groups=1, renorm=0, sigmoid=0, scale=1.0, bias=None):
    return host_ops.moe_gating_top_k(
        logits, k, 1, groups, 1, renorm, sigmoid, False, scale, 0, bias
    )


def test_a_group_scores_its_best_two_and_the_bias_only_steers():
    scores = npu([[0.9, 0.1, 0.1, 0.6, 0.5, 0.4]])
    weights, ids, unasked = gate(scores.logit(), groups=2, sigmoid=1, scale=2.2)
    assert ids.tolist() == [[3, 4]]
    assert weights.tolist() == [pytest.approx([1.2, 1.0])]
    assert unasked.isnan().all()
    weights, ids, _ = gate(scores.logit(), groups=2, sigmoid=1, bias=npu([0, 0, 0, 0, 0, 0.3]))
    assert ids.tolist() == [[5, 3]]
    assert weights.tolist() == [pytest.approx([0.4, 0.6])]


@pytest.mark.parametrize(("renorm", "expected"), [(0, [0.6, 0.2]), (1, [0.75, 0.25])])
def test_softmax_is_renormalised_on_request_and_the_first_of_equals_wins(renorm, expected):
    weights, ids, _ = gate(npu([[0.2, 0.2, 0.6]]).log(), renorm=renorm)
    assert (ids.tolist(), weights.tolist()) == ([[2, 0]], [pytest.approx(expected)])


def route(x, ids, **changes):
    options = {"expert_num": 4, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
    return host_ops.npu_moe_init_routing_custom(x, ids, **options | {"quant_mode": -1} | changes)


def test_routing_leaves_other_ranks_rows_unwritten_in_every_replay():
    x, ids = npu([[1.0], [2.0], [3.0]]), npu([[2, 3]] * 3, torch.int32)
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        rows, row_of_pair, counts, _ = route(x, ids, active_expert_range=[2, 4])
    graph.replay()
    assert rows.flatten().tolist() == [1, 2, 3, 1, 2, 3]
    ids.copy_(npu([[3, 0], [1, 2], [2, 3]]))
    graph.replay()
    assert rows[:4].flatten().tolist() == [2, 3, 1, 3]
    assert rows[4:].isnan().all()
    assert (row_of_pair.tolist(), counts.tolist()) == ([2, -1, -1, 0, 1, 3], [2, 2])


def test_unpermute_undoes_permute_and_reads_no_row_of_weight_zero():
    x, ids = npu([[1.0], [2.0]]), npu([[3, 0], [0, 1]])
    rows, order = torch_npu.npu_moe_token_permute(x, ids)
    assert rows.flatten().tolist() == [1, 2, 2, 1]
    rows[2] = torch.nan
    summed = torch_npu.npu_moe_token_unpermute(rows, order, npu([[0.5, 2.0], [3.0, 0.0]]))
    assert summed.flatten().tolist() == [2.5, 6]


def by_expert(x, weights):
    return torch.einsum("ti,toi->to", x[: len(OWNERS)], weights[OWNERS])


def assert_close_and_then_unwritten(out, expected, tolerance):
    torch.testing.assert_close(out[:-1].cpu().float(), expected, atol=tolerance, rtol=0)
    assert out[-1].isnan().all()


def test_grouped_floats():
    x, weights = torch.randn(6, 64), torch.randn(3, 16, 64)
    (out,) = torch_npu.npu_grouped_matmul(
        [x.npu()], [weights.npu().mT], group_list=npu(COUNTS), **BY_ROWS
    )
    assert_close_and_then_unwritten(out, by_expert(x, weights), 1e-4)


def stacked(experts):
    return {part: torch.stack([each[part] for each in experts]).npu() for part in experts[0]}


def test_grouped_eight_bits_with_the_activation():
    x, weights = torch.randn(6, 64).bfloat16(), torch.randn(3, 16, 64) / 8
    stored = stacked([eight_bits(weight) for weight in weights])
    rows, row_scales = torch_npu.npu_dynamic_quant(x.npu())
    rows, row_scales, _ = host_ops.grouped_matmul_swiglu_quant_weight_nz(
        rows, stored["weight"].mT, stored["weight_scale"][..., 0], row_scales, npu(COUNTS).cumsum(0)
    )
    left, right = by_expert(x.float(), weights).chunk(2, dim=1)
    assert_close_and_then_unwritten(rows * row_scales[:, None], silu(left) * right, 0.06)


@pytest.mark.parametrize("group", [0, 32])
def test_grouped_four_bits_need_their_bias(group):
    x, weights = torch.randint(-99, 99, (6, 64)), torch.randint(-7, 8, (3, 16, 64)) / 64
    weights[..., ::32] = 7 / 64  # so that four bits hold them exactly
    stored = stacked([four_bits(weight, group) for weight in weights])
    scale = (stored["weight_scale"] * stored.get("weight_scale_second", 1)).mT.contiguous()

    def multiply(bias):
        return torch_npu.npu_grouped_matmul(
            [npu(x, torch.int8)],
            [stored["weight"].mT.contiguous().view(torch.int32)],
            scale=[scale.view(torch.int32).long()],
            per_token_scale=[npu([0.01] * 6)],
            bias=[bias],
            group_list=npu(COUNTS),
            output_dtype=torch.float16,
            **BY_ROWS,
        )[0]

    bias, expected = stored["scale_bias"][..., 0], by_expert(x / 100, weights)
    assert_close_and_then_unwritten(multiply(bias), expected, 1e-3)
    assert_close_and_then_unwritten(multiply(0 * bias), expected - bias.cpu()[OWNERS] / 100, 1e-3)


def test_an_integer_bias_comes_before_the_scales_and_a_float_one_after():
    x, weight = npu([[2, 3]], torch.int8), npu([[1], [-2]], torch.int8)
    options = {"pertoken_scale": npu([0.5]), "output_dtype": torch.bfloat16}
    results = [
        torch_npu.npu_quant_matmul(x, weight, npu([4.0]), bias=npu([1], dtype), **options).item()
        for dtype in (torch.int32, torch.float32)
    ]
    assert results == [-6, -7]


def test_the_fused_norms_give_what_their_parts_do():
    x1, x2, gamma, beta = (torch.randn(*rows, 64).bfloat16().npu() for rows in [[3], [3], [], []])
    normed = torch_npu.npu_add_rms_norm(x1, x2, gamma)[0] + beta
    scale, zero = torch.full_like(gamma, 1 / 8), torch.full_like(gamma, 3)
    rows, _, total = torch_npu.npu_add_rms_norm_quant(x1, x2, gamma, scale, zero, beta=beta)
    assert total.equal(x1 + x2)
    assert ((rows - 3) / 8 - normed).abs().max() < 0.12
    rows, _, total, scales, _ = torch_npu.npu_add_rms_norm_dynamic_quant(x1, x2, gamma, beta=beta)
    assert total.equal(x1 + x2)
    assert (rows * scales[:, None] - normed).abs().max() < 0.1


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="npu")


def grouped(counts, dtype=torch.int64):
    torch_npu.npu_grouped_matmul(
        [ones(4, 8)], [ones(2, 8, 8)], group_list=npu(counts, dtype), **BY_ROWS
    )


def eight_bit_product(scale, **options):
    x = ones(2, 2, dtype=torch.int8)
    torch_npu.npu_quant_matmul(x, x, scale, output_dtype=torch.float16, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gate(ones(1, 8), groups=4), "more than two experts"),
        (lambda: gate(ones(1, 8), k=5, groups=2), "must hold k experts"),
        (lambda: gate(ones(1, 8), bias=ones(8).half()), "unsupported dtypes"),
        (lambda: route(ones(1, 8), npu([[0, 1]])), "must be int32"),
        (lambda: route(ones(1, 8), npu([[0, 4]], torch.int32)), "not below expert_num"),
        (lambda: torch_npu.npu_moe_token_unpermute(ones(2, 8), npu([0, -1])), "out of range"),
        (lambda: grouped([2, 3]), "hold 5 rows, but x has 4"),
        (lambda: grouped([3, -1]), "negative size"),
        (lambda: grouped([2, 2], torch.int32), "one int64 a group"),
        (lambda: eight_bit_product(ones(2).half()), "takes a scale of"),
        (lambda: eight_bit_product(ones(2), pertoken_scale=ones(3)), "one float32 a row"),
        (lambda: torch_npu.npu_dynamic_quant(ones(2, 8)), "float16 or bfloat16"),
    ],
)
def test_a_broken_contract_is_refused(call, message):
    with pytest.raises(DeviceError, match=message):  # noqa: PT012
        call()
        torch.npu.synchronize()


def test_a_storage_resized_to_nothing_is_freed():
    x = ones(1024)
    before = torch.npu.memory_allocated()
    x.untyped_storage().resize_(0)
    assert before - torch.npu.memory_allocated() == 4096
