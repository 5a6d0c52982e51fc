"""What the host has asked of the device in this process."""

from dataclasses import dataclass

from ascend_spec.emulator.device.backend import device


@dataclass
class _Counts:
    launches: int = 0  # eager ops, copies and collectives among them
    host_to_device_copies: int = 0
    blocking_host_to_device_copies: int = 0
    device_to_host_copies: int = 0
    device_to_device_copies: int = 0
    collectives: int = 0
    syncs: int = 0
    captures: int = 0
    replays: int = 0
    task_updates: int = 0
    device_seconds: float = 0  # for which this process has stood in for the device
    device_cpu_seconds: float = 0  # the CPU time of the threads that did so, within those


counts = _Counts()


def snapshot() -> dict[str, float]:
    return {**vars(counts), "allocations": device.memory.allocations}
