"""What vllm-ascend 0.35 asks for besides: torch's generic device calls, and some names."""

import sys
from types import ModuleType, SimpleNamespace

import torch
import wrapt

from ascend_spec.emulator import launcher
from ascend_spec.emulator.device import npu
from ascend_spec.emulator.placeholders import Missing

# On a card, torch_npu's C++ answers these. The emulated streams are Python objects.
_ACCELERATOR = {
    "current_stream": lambda device=None: npu.current_stream(),  # dynamo needs the two to differ
    "set_stream": npu.set_stream,
    "empty_cache": npu.empty_cache,
    "empty_host_cache": npu.empty_cache,
    "get_memory_info": npu.mem_get_info,
    "max_memory_allocated": npu.max_memory_allocated,
    "memory_allocated": npu.memory_allocated,
    "memory_reserved": npu.memory_reserved,
    "memory_stats": npu.memory_stats,
    "reset_peak_memory_stats": npu.reset_peak_memory_stats,
}
_TYPES_OF_LATER_CHIPS = ("float4_e2m1fn_x2", "float8_e8m0fnu", "hifloat8")
_ND = 2  # the plain layout, which is the only one here


def _use_emulated_streams(module: ModuleType) -> None:
    """In this module alone, since dynamo must go on knowing torch's own classes."""
    own = {"Stream": npu.Stream, "Event": npu.Event}
    vars(module)["torch"] = SimpleNamespace(**vars(torch) | own)


def register() -> None:
    if not launcher.has_runner_v2():
        return
    # vLLM's published wheel is built for CUDA. Its build for a card has no such module.
    sys.modules["vllm.cumem_allocator"] = None  # type: ignore[assignment]
    vars(torch.accelerator).update(_ACCELERATOR)
    # Memory stays with all work that was issued before it was freed, on any stream.
    torch.Tensor.record_stream = lambda tensor, stream: None  # type: ignore[method-assign,assignment]
    for module in ("async_utils", "spec_decode.utils"):
        wrapt.register_post_import_hook(_use_emulated_streams, f"vllm.v1.worker.gpu.{module}")
    torch_npu = vars(sys.modules["torch_npu"])
    torch_npu.update({name: Missing(f"torch_npu.{name}") for name in _TYPES_OF_LATER_CHIPS})
    torch_npu["get_npu_format"] = lambda tensor: _ND
