import pytest
import torch
import torch_npu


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
        return changes

    return since
