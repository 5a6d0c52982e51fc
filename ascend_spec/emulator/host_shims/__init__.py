"""What vLLM and vllm-ascend need in order to run without CANN, Triton and the graph compiler.

Each hook runs when its module is imported. docs/emulator.md lists them as differences.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import wrapt
from torch import Tensor

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.dispatch import Operands
from ascend_spec.emulator.placeholders import add_module

_COMPILER_FEATURES = (
    "enable_npugraph_ex",
    "fuse_allreduce_rms",
    "fuse_muls_add",
    "fuse_norm_quant",
    "fuse_qknorm_rope",
)


def _switch_off(settings: dict[str, Any], name: str) -> None:
    if settings.setdefault(name, False):
        raise ValueError(f"the emulated NPU does not support {name}; leave it out or set it false")


def _default_to_emulable_features(module: ModuleType) -> None:
    def init(wrapped: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
        (vllm_config,) = args
        settings = vllm_config.additional_config
        _switch_off(settings, "enable_cpu_binding")
        for name in _COMPILER_FEATURES:
            _switch_off(settings.setdefault("ascend_compilation_config", {}), name)
        wrapped(vllm_config)

    wrapt.wrap_function_wrapper(module, "AscendConfig.__init__", init)


def _disable_cann_ops(module: Any) -> None:
    module._CUSTOM_OP_ENABLED = False  # settled now, because dynamo cannot trace the failing import


class _SlotMappingKernel:
    """Stands in for vLLM's Triton kernel, which is called only without context parallelism."""

    def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
        return self._launch

    @staticmethod
    def _launch(
        num_tokens: int,
        max_num_tokens: int,
        query_start_loc: Tensor,
        positions: Tensor,
        block_table: Tensor,
        block_table_stride: int,
        block_size: int,
        slot_mapping: Tensor,
        *,
        PAD_ID: int,
        **constants: int,
    ) -> None:
        operands = Operands("triton::_compute_slot_mapping_kernel")
        starts, at, table, slots = map(
            operands, (query_start_loc, positions, block_table, slot_mapping)
        )

        def kernel() -> None:
            requests = torch.repeat_interleave(starts.diff())
            slots[:num_tokens] = table[requests, at // block_size] * block_size + at % block_size
            slots[num_tokens:max_num_tokens] = PAD_ID

        streams.launch(operands.task(kernel))


def _replace_triton_kernel(module: Any) -> None:
    module._compute_slot_mapping_kernel = _SlotMappingKernel()


def _stand_in_for_torchvision(module: ModuleType) -> None:
    """vllm-ascend patches Qwen-VL whatever the model, and that imports its image processor."""
    from transformers.utils import is_torchvision_available

    if not is_torchvision_available():  # cached, so transformers goes on doing without
        add_module("torchvision.transforms.v2.functional")


def _sleep_while_waiting(module: ModuleType) -> None:
    """vLLM's processes spin as they wait for each other, on the cores that the cards need."""

    def init(wrapped: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs | {"busy_loop_s": 0.001})

    wrapt.wrap_function_wrapper(module, "SpinCondition.__init__", init)


def register() -> None:
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]  # a CUDA Triton is no use here
    wrapt.register_post_import_hook(_default_to_emulable_features, "vllm_ascend.ascend_config")
    wrapt.register_post_import_hook(_disable_cann_ops, "vllm_ascend.utils")
    wrapt.register_post_import_hook(_replace_triton_kernel, "vllm.v1.worker.block_table")
    wrapt.register_post_import_hook(_stand_in_for_torchvision, "transformers.models.qwen2_vl")
    queues = "vllm.distributed.device_communicators.shm_broadcast"
    wrapt.register_post_import_hook(_sleep_while_waiting, queues)
