"""What the host and Triton's autotuner ask of a Triton driver."""

from collections.abc import Callable, Sequence

import torch
from triton.backends.compiler import GPUTarget

from ascend_spec.emulator.device import npu


class _Utilities:
    @staticmethod
    def get_device_properties(card: int) -> dict[str, int]:
        properties = npu.get_device_properties(card)
        return {
            "num_aicore": properties.cube_core_num,
            "num_vectorcore": properties.vector_core_num,
        }


def _call_it_a_tie(kernel: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    """Emulated time says nothing, so the autotuner is left with its first configuration."""
    return [1.0] * len(quantiles)


class Driver:
    utils = _Utilities()

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("npu", "Ascend910B1", 0)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("npu", npu.current_device())

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _call_it_a_tie
