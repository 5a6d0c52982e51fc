"""What a launch of our kernels costs, and that a launch which fails is noticed at start-up."""

import ctypes
import subprocess
from dataclasses import replace

import pytest
import torch
import torch_npu

from ascend_spec import ops
from ascend_spec.emulator.launcher import SITE
from ascend_spec.ops import hard_rows
from ascend_spec.ops.counts import KERNELS
from ascend_spec_graph.cost import counting_cost
from tests.ops.test_join_kernel import DSPARK

pytestmark = pytest.mark.emulated

# These are tried at the model's own sizes, by a launch that uses them.
OWN_TESTS = {
    "draw_tokens": lambda: hard_rows.self_test(512, torch.float32),
    "join_keys": DSPARK.self_test,
}


@pytest.fixture
def emulator():
    """Imported late, because a real NPU collects this file too."""
    from ascend_spec.emulator.device import backend, streams

    return backend.device, streams


@pytest.fixture
def spoil(emulator, monkeypatch):
    """Replaces what one kernel does on the device, for a process that has not loaded the ops."""
    _, streams = emulator
    launch = streams.launch

    def install(kernel, instead):
        def spoiled(task, *args, **kwargs):
            if task.name == f"ascend_spec::{kernel}":
                task = replace(task, kernel=instead)
            launch(task, *args, **kwargs)

        monkeypatch.setattr(streams, "launch", spoiled)
        ops.load.cache_clear()

    return install


@pytest.mark.parametrize("kernel", [name for name in KERNELS if name not in OWN_TESTS])
def test_a_launch_that_silently_does_nothing_stops_every_load(spoil, kernel):
    spoil(kernel, lambda: None)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"{kernel} failed .*910B1: the launch wrote noth"):
            ops.load()


@pytest.mark.parametrize("kernel", OWN_TESTS)
def test_a_launch_that_silently_does_nothing_fails_the_kernels_own_test(spoil, kernel):
    ops.load()
    spoil(kernel, lambda: None)
    with pytest.raises(RuntimeError, match=f"{kernel} failed its start-up test"):
        OWN_TESTS[kernel]()


def test_an_error_on_the_device_is_passed_on(spoil):
    def crash():
        raise RuntimeError("vector core exception")

    spoil("fill_metadata", crash)
    with pytest.raises(RuntimeError, match=r"fill_metadata failed .*vector core exception"):
        ops.load()


def test_a_wrong_answer_is_shown(monkeypatch):
    ops.load()
    fill = torch.ops.ascend_spec.fill_metadata

    def one_slot_off(**arguments):
        fill(**arguments)
        arguments["slots"][2, 0] += 1

    monkeypatch.setattr(torch.ops.ascend_spec, "fill_metadata", one_slot_off)
    ops.load.cache_clear()
    with pytest.raises(RuntimeError, match=r"slots is .*\[66, .*should be .*\[65, "):
        ops.load()


def test_only_the_first_load_touches_the_device():
    ops.load()
    with counting_cost() as cost:
        ops.load()
    assert (cost.ops, cost.waits) == ([], 0)


def test_no_launch_drains_the_task_queue(emulator):
    device, _ = emulator
    before = device.task_queue_drains()
    ops.load.cache_clear()
    ops.load()  # launches each kernel
    assert device.task_queue_drains() == before


def test_the_emulator_counts_a_drain(emulator, tmp_path):
    source = """#include <torch_npu/csrc/core/npu/NPUStream.h>
    extern "C" void ask() { c10_npu::getCurrentNPUStream().stream(); }"""
    command = ["c++", "-shared", "-fPIC", f"-I{SITE}/torch_npu/include", "-xc++", "-"]
    subprocess.run([*command, "-o", tmp_path / "ask.so"], input=source, text=True, check=True)
    device, _ = emulator
    before = device.task_queue_drains()
    ctypes.CDLL(tmp_path / "ask.so").ask()
    assert device.task_queue_drains() == before + 1


def test_the_stubs_allocation_counts_at_an_eager_launch_and_not_at_a_replay():
    ops.load()
    sizes = [(2, 8), (1, 4), (1,), (1,), (1,)]
    tensors = [torch.zeros(size, dtype=torch.int32, device="npu") for size in sizes]
    tensors[3] = tensors[3].long()

    def launch():
        torch.ops.ascend_spec.accept_tokens(*tensors, 100)

    def allocations(action):
        before = torch_npu.emulator_counters()["allocations"]
        with counting_cost() as cost:
            action()
        return cost.allocations, torch_npu.emulator_counters()["allocations"] - before

    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        launch()
    assert allocations(launch) == (1, 1)
    assert allocations(graph.replay) == (0, 0)
