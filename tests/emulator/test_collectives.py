"""Two ranks, each in a process of its own."""

import multiprocessing
import os
import time
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist
import torch_npu

from ascend_spec.emulator import launcher
from ascend_spec.emulator.device import exchange
from ascend_spec.emulator.device.work import DeviceError

EXPERTS, K, WIDTH = 4, 2, 32


def _serve(rank, store, pipe):
    torch.set_num_threads(1)  # a fork has none of its parent's threads
    dist.init_process_group("hccl", f"file://{store}", rank=rank, world_size=2)
    function, args = pipe.recv()
    try:
        result = function(rank, *args)
        torch.npu.synchronize()
    except Exception as error:
        result = error
    pipe.send(result)
    pipe.recv()  # a rank that has finished stays, idle


@pytest.fixture
def on_two_ranks(tmp_path):
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe() for _ in range(2)]
    ranks = [
        context.Process(target=_serve, args=(rank, tmp_path / "store", theirs))
        for rank, (_, theirs) in enumerate(pipes)
    ]

    def run(function, *args):
        for process, (ours, _) in zip(ranks, pipes, strict=True):
            process.start()
            ours.send((function, args))
        assert all(ours.poll(120) for ours, _ in pipes), "a rank hangs"
        return [ours.recv() for ours, _ in pipes]

    yield run
    for process in ranks:
        process.kill()
        process.join()


def numbers(rank, count):
    return torch.arange(count, dtype=torch.float32) + 1000 * rank


@contextmanager
def replayed():
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        yield
    graph.replay()


def each_collective(rank, count):
    both = [numbers(0, count), numbers(1, count)]
    own, total, half = both[rank].npu(), sum(both), count // 2
    summed, largest, copied = own.clone(), own.clone(), own.clone()
    gathered, share = own.new_empty(2 * count), own.new_empty(half)
    listed = [torch.empty_like(own) for _ in both]
    dealt = own.new_empty(1 if rank else 2 * count - 1)
    swapped = torch.empty_like(own)
    with replayed():
        dist.all_to_all(list(swapped.chunk(2)), list(own.chunk(2)))
        dist.all_reduce(summed)
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        dist.broadcast(copied, src=1)
        dist.all_gather_single(gathered, own)
        dist.all_gather(listed, own)
        dist.reduce_scatter_single(share, own)
        takes = [0, 1] if rank else [count, count - 1]
        dist.all_to_all_single(dealt, own, takes, [count - rank, rank])
    dist.barrier()
    assert summed.cpu().equal(total)
    assert largest.cpu().equal(both[1])
    assert copied.cpu().equal(both[1])
    assert gathered.cpu().equal(torch.cat(both))
    assert torch.cat(listed).cpu().equal(torch.cat(both))
    assert swapped.cpu().equal(torch.cat([each.chunk(2)[rank] for each in both]))
    assert share.cpu().equal(total[rank * half :][:half])
    assert dealt.cpu().equal(both[1][-1:] if rank else torch.cat(both)[:-1])


@pytest.mark.parametrize("count", [6, 10_000], ids=["in_the_envelope", "beyond_it"])
def test_collectives_give_their_results_in_a_graph(on_two_ranks, count):
    assert on_two_ranks(each_collective, count) == [None, None]


def another_op(rank):
    x = torch.ones(4, device="npu")
    dist.all_gather_single(x.new_empty(8), x) if rank else dist.all_reduce(x)


def another_size_in_a_graph(rank):
    x = torch.ones(2 + rank, 4, device="npu")
    with replayed():
        dist.all_reduce(x)


def another_type(rank):
    dist.all_reduce(torch.ones(4, device="npu", dtype=torch.int32 if rank else torch.float32))


def other_splits(rank):
    x = torch.ones(4, device="npu")
    dist.all_to_all_single(torch.empty_like(x), x, [2, 2], [1, 3] if rank else [2, 2])


def another_group(rank):
    exchange.IDLE_SECONDS = 0.5
    other = dist.new_group([0, 1])
    dist.all_reduce(torch.ones(1 + rank, device="npu"), group=other if rank else None)


def another_batch(rank):
    through_experts(rank, tokens=3 + rank)


@pytest.mark.parametrize(
    ("calls", "first", "second"),
    [
        (another_op, "all_reduce(SUM) of 4", "all_gather of 4"),
        (another_size_in_a_graph, "all_reduce(SUM) of 8", "all_reduce(SUM) of 12"),
        (
            another_type,
            "all_reduce(SUM) of 4 x torch.float32",
            "all_reduce(SUM) of 4 x torch.int32",
        ),
        (other_splits, "sends [2, 2]", "sends [1, 3]"),
        (another_group, "all_reduce(SUM) of 1", "all_reduce(SUM) of 2"),
        (another_batch, "moe_dispatch(quant_mode 0) of 3", "moe_dispatch(quant_mode 0) of 4"),
    ],
)
def test_mismatched_calls_fail_on_both_ranks_and_are_named(on_two_ranks, calls, first, second):
    for error in on_two_ranks(calls):
        assert isinstance(error, DeviceError), error
        assert f"rank 0: {first}" in str(error)
        assert f"rank 1: {second}" in str(error)


def only_the_first(rank):
    exchange.IDLE_SECONDS = 0.5
    if rank == 0:
        x = torch.ones(4, device="npu")
        with replayed():
            dist.all_reduce(x)


def test_a_rank_that_never_comes_is_named(on_two_ranks):
    error, _ = on_two_ranks(only_the_first)
    assert "rank 0: all_reduce(SUM) of 4" in str(error)
    assert "rank 1: in no collective" in str(error)


def the_second_works_first(rank):
    exchange.IDLE_SECONDS = 0.5
    end = time.monotonic() + 1.2
    while rank and time.monotonic() < end:
        pass
    dist.barrier()


def test_a_busy_rank_is_waited_for(on_two_ranks):
    assert on_two_ranks(the_second_works_first) == [None, None]


def group_name(rank):
    return dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(rank)


def through_experts(rank, tokens, mask=None, quant_mode=0, global_bs=0):
    """Expert e multiplies by e + 1. Returns what came back, and what should have."""
    torch.manual_seed(rank)
    x, weights = torch.randn(tokens, WIDTH), torch.rand(tokens, K)
    ids = torch.rand(tokens, EXPERTS).argsort()[:, :K].int()
    shared = {
        "expert_ids": ids.npu(),
        "group_ep": group_name(rank),
        "ep_world_size": 2,
        "ep_rank_id": rank,
        "moe_expert_num": EXPERTS,
        "global_bs": global_bs,
        "x_active_mask": None if mask is None else torch.tensor(mask).npu(),
    }
    rows, scales, notes, counts, sent, *_ = torch_npu.npu_moe_distribute_dispatch_v2(
        x.npu(), quant_mode=quant_mode, **shared
    )
    rows = rows * scales[:, None] if quant_mode else rows
    factors = (torch.tensor([1, 2]) + 2 * rank).repeat_interleave(counts.cpu())
    assert rows[len(factors) :].isnan().all()
    rows[: len(factors)] *= factors[:, None].npu()
    out = torch_npu.npu_moe_distribute_combine_v2(
        rows,
        assist_info_for_combine=notes,
        ep_send_counts=sent,
        expert_scales=weights.npu(),
        **shared,
    )
    return out.cpu(), x * (weights * (ids + 1)).sum(1, keepdim=True)


def dispatch_and_combine(rank):
    torch.testing.assert_close(*through_experts(rank, 5))
    torch.testing.assert_close(*through_experts(rank, 2 + 3 * rank, global_bs=10))
    torch.testing.assert_close(*through_experts(rank, 5, quant_mode=2), atol=0.1, rtol=0)
    live = 2 * rank
    out, expected = through_experts(rank, 3, mask=[i < live for i in range(3)])
    torch.testing.assert_close(out[:live], expected[:live])
    assert out[live:].isnan().all()

    with pytest.raises(DeviceError, match="true values first"):
        through_experts(rank, 3, mask=[True, False, True])
    with pytest.raises(DeviceError, match="an A2 takes 1 to 256 tokens"):
        through_experts(rank, 257)
    os.environ[launcher.CHIP_VARIABLE] = "A3"
    torch.testing.assert_close(*through_experts(rank, 257))


def test_mc2_takes_rows_to_their_experts_and_back(on_two_ranks):
    assert on_two_ranks(dispatch_and_combine) == [None, None]


def product_and_scatter(rank):
    torch.manual_seed(0)
    x, weight = torch.randn(2, 4, 256), torch.randn(2, 256, 8)
    op, name = torch_npu.npu_mm_reduce_scatter_base, group_name(rank)
    out = op(x[rank].npu(), weight[rank].npu(), name, 2)
    expected = (x @ weight).sum(0).chunk(2)[rank]
    torch.testing.assert_close(out.cpu(), expected, atol=1e-4, rtol=0)
    with pytest.raises(DeviceError, match="must divide the rows"):
        op(x[rank, :3].npu(), weight[rank].npu(), name, 2)


def test_a_product_is_reduced_and_scattered(on_two_ranks):
    assert on_two_ranks(product_and_scatter) == [None, None]
