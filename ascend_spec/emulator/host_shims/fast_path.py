"""The default mode: no custom ops, no graph compiler, and no Triton if the host can do without."""

import sys
from collections.abc import Callable
from types import ModuleType

import torch
import wrapt
from torch import Tensor

from ascend_spec.emulator import launcher
from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.dispatch import Operands
from ascend_spec.emulator.host_shims import settings

_COMPILER_FEATURES = ("enable_npugraph_ex", "fuse_muls_add", "fuse_norm_quant", "fuse_qknorm_rope")


def _disable_cann_ops(module: ModuleType) -> None:
    vars(module)["_CUSTOM_OP_ENABLED"] = False  # now, since dynamo cannot trace the failing import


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


def _replace_triton_kernel(module: ModuleType) -> None:
    vars(module)["_compute_slot_mapping_kernel"] = _SlotMappingKernel()


def register() -> None:
    if launcher.is_like_hardware():
        return
    settings.restrict(_COMPILER_FEATURES)
    wrapt.register_post_import_hook(_disable_cann_ops, "vllm_ascend.utils")
    if launcher.runs_triton():
        return
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]  # a CUDA Triton is no use here
    wrapt.register_post_import_hook(_replace_triton_kernel, "vllm.v1.worker.block_table")
