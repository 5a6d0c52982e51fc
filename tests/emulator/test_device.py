"""Memory, copies, streams and counters."""

import time
from contextlib import suppress

import pytest
import torch
import torch_npu

from ascend_spec.emulator.device.work import Blocked, host_execution


def pinned(*values):
    return torch.tensor(values).pin_memory()


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: (x @ x.T + 1).softmax(-1),
        lambda x: x.long() % 4 // 2 * 0.5,
        lambda x: x.half() * 2.5,
        lambda x: x[x > 2],
        lambda x: x[:, [2, 0]].abs().cumsum(1),
        lambda x: x.masked_fill(x > 3, -1).sort(descending=True).indices,
        lambda x: torch.arange(2, device=x.device).repeat_interleave(x[:, 1].long()),
        lambda x: torch.nonzero(x.T),
    ],
)
def test_torch_ops_give_the_cpus_result(compute):
    x = torch.arange(6.0).view(2, 3)
    result = compute(x.npu())
    assert result.device.type == "npu"
    torch.testing.assert_close(result.cpu(), compute(x), rtol=0, atol=0)


def test_host_and_device_tensors_do_not_mix():
    with pytest.raises(RuntimeError, match="index_select: expected NPU tensors"):
        torch.ones(2, device="npu").index_select(0, torch.zeros(1, dtype=torch.int64))


def test_a_missing_op_names_itself():
    with pytest.raises(NotImplementedError, match=r"torch_npu\.npu_moe_finalize_routing"):
        torch_npu.npu_moe_finalize_routing(torch.ones(1, device="npu"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_fresh_memory_is_poisoned(dtype):
    torch.zeros(4, dtype=dtype, device="npu")
    assert torch.empty(4, dtype=dtype, device="npu").isnan().all()
    assert (torch.empty(4, dtype=torch.int32, device="npu") > 2**30).all()


def test_freed_memory_cannot_be_read():
    weak = torch_npu._C._weak_ref_tensor(torch.ones(4, device="npu"))
    with pytest.raises(RuntimeError, match=r"aten::neg.* has been freed"):
        weak.neg()


def test_the_card_has_a_size():
    with pytest.raises(torch.OutOfMemoryError, match="--memory-gib"):
        torch.empty(torch.npu.mem_get_info()[0] + 1, dtype=torch.uint8, device="npu")


def test_a_pinned_source_is_read_as_late_as_the_stream_allows():
    source = pinned(1)
    doubled = source.to("npu", non_blocking=True) * 2
    source[0] = 5
    assert doubled.item() == 10


@pytest.mark.parametrize(
    "copy",
    [
        lambda source: source.to("npu"),
        lambda source: source.clone().to("npu", non_blocking=True),
        lambda source: source.to("npu", torch.int32, non_blocking=True),
    ],
    ids=["blocking", "pageable", "converted"],
)
def test_other_copies_synchronise(copy, counted):
    source = pinned(1)
    on_device = copy(source)
    assert counted()["syncs"] == 1
    source[0] = 5
    assert on_device.item() == 1


def test_a_pinned_result_is_valid_only_after_its_event():
    result, event = pinned(0), torch.npu.Event()
    result.copy_(torch.ones(1, dtype=torch.int64, device="npu"), non_blocking=True)
    event.record()
    assert result.item() == 0
    event.synchronize()
    assert result.item() == 1


@pytest.mark.parametrize(("waits", "seen"), [(True, 7), (False, 0)])
def test_streams_are_ordered_only_by_waits(waits, seen):
    value, side = torch.zeros(1, dtype=torch.int64, device="npu"), torch.npu.Stream()
    value.copy_(pinned(7), non_blocking=True)
    if waits:
        side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        assert value.item() == seen


def test_streams_come_from_a_pool_of_32():
    assert len({torch.npu.Stream() for _ in range(100)}) == 32


def test_a_generator_can_be_rewound_by_one_draw():
    generator = torch.Generator("npu").manual_seed(3)

    def draw():
        return torch.empty(4, device="npu").exponential_(generator=generator).tolist()

    first, second = draw(), draw()
    generator.set_offset(generator.get_offset() - 4)
    assert first != second == draw()


def test_counters(counted):
    x = pinned(1.0).to("npu", non_blocking=True)
    assert counted() == {"allocations": 1, "launches": 1, "host_to_device_copies": 1}
    x.view(1, 1).T.add_(1)
    assert counted() == {"launches": 1}
    x.clone()
    assert counted() == {"allocations": 1, "launches": 1, "device_to_device_copies": 1}
    x.cpu()
    assert counted() == {"launches": 1, "device_to_host_copies": 1, "syncs": 1}


def test_work_that_is_blocked_halfway_counts_as_the_devices_time():
    before = torch_npu.emulator_counters()["device_seconds"]
    with suppress(Blocked), host_execution():
        time.sleep(0.01)
        raise Blocked
    assert torch_npu.emulator_counters()["device_seconds"] - before >= 0.01


def test_a_batched_product_takes_two_float_types():
    """The host's MLA layers do so under context parallelism."""
    x = torch.tensor([[[1 + 2**-12, -1]]], device="npu")
    product = torch.bmm(x, torch.ones(1, 2, 1, dtype=torch.bfloat16, device="npu"))
    assert product.item() == 2**-12
