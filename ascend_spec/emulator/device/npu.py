"""torch.npu."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.types import Device

from ascend_spec.emulator import launcher
from ascend_spec.emulator.device import backend
from ascend_spec.emulator.device.dispatch import default_generator
from ascend_spec.emulator.device.graphs import (  # noqa: F401
    NPUGraph,
    graph,
    graph_pool_handle,
    graph_task_group_begin,
    graph_task_group_end,
    graph_task_update_begin,
    graph_task_update_end,
    is_current_stream_capturing,
)
from ascend_spec.emulator.device.streams import (  # noqa: F401
    Event,
    ExternalEvent,
    Stream,
    current_stream,
    default_stream,
    set_stream,
    stream,
    synchronize,
)

_CARDS = 8
_SOC_VERSIONS = {"A2": 220, "A3": 253}
_NAMES = {"A2": "Ascend910B1", "A3": "Ascend910_9382"}
_memory = backend.device.memory

config = SimpleNamespace(allow_internal_format=False)
current_device = backend.device.current_device


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return _CARDS


def set_device(card: torch.device | str | int) -> None:
    index = card if isinstance(card, int) else torch.device(card).index
    if index is not None:
        if not 0 <= index < _CARDS:
            raise ValueError(f"there is no npu:{index}: the emulated machine has {_CARDS} cards")
        backend.device.set_device(index)


@contextmanager
def device(card: torch.device | str | int) -> Iterator[None]:
    previous = current_device()
    set_device(card)
    try:
        yield
    finally:
        set_device(previous)


def set_compile_mode(jit_compile: bool = False) -> None:
    if jit_compile:
        raise NotImplementedError("the emulated NPU does not compile ops just in time")


def get_soc_version() -> int:
    return _SOC_VERSIONS[launcher.chip()]


def get_device_name(device: Device = None) -> str:
    return f"Emulated {_NAMES[launcher.chip()]}"


def get_device_properties(device: Device = None) -> SimpleNamespace:
    return SimpleNamespace(
        name=get_device_name(),
        total_memory=_memory.capacity,
        cube_core_num=24,
        vector_core_num=48,
        uuid=f"emulated-{current_device()}",
    )


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def manual_seed(seed: int) -> None:
    default_generator().manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: Device = None) -> torch.Tensor:
    return default_generator().get_state()


def set_rng_state(state: torch.Tensor, device: Device = None) -> None:
    default_generator().set_state(state)


def empty_cache() -> None:
    """Freed memory goes straight back to the host, so nothing is cached."""


def mem_get_info(device: Device = None) -> tuple[int, int]:
    return _memory.capacity - _memory.reserved, _memory.capacity


def memory_allocated(device: Device = None) -> int:
    return _memory.allocated


def max_memory_allocated(device: Device = None) -> int:
    return _memory.peak


def memory_reserved(device: Device = None) -> int:
    return _memory.reserved


def reset_peak_memory_stats(device: Device = None) -> None:
    _memory.peak = _memory.allocated


def memory_stats(device: Device = None) -> dict[str, int]:
    return {
        "allocated_bytes.all.current": _memory.allocated,
        "allocated_bytes.all.peak": _memory.peak,
        "reserved_bytes.all.current": _memory.reserved,
    }
