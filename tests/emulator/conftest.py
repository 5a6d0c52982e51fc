import pytest
import torch
import torch_npu

from ascend_spec.emulator import launcher

# A process has one mode. In the default one, test_modes.py runs these in a child.
collect_ignore = [] if launcher.is_like_hardware() else ["like_hardware"]


@pytest.fixture(autouse=True)
def emulated_and_idle():
    if not hasattr(torch_npu, "emulator_counters"):
        pytest.skip("these tests break rules on purpose, which would hang a real NPU")
    yield
    torch.npu.synchronize()


@pytest.fixture
def counted():
    """Returns what has been counted since its last call."""
    before = torch_npu.emulator_counters()

    def since():
        now = torch_npu.emulator_counters()
        changes = {name: now[name] - before[name] for name in now if now[name] != before[name]}
        before.update(now)
        changes.pop("device_seconds", None)
        changes.pop("device_cpu_seconds", None)
        return changes

    return since
