"""Stand-ins for the Triton kernels that move recurrent states and clear blocks, by raw address.

The emulated device's addresses are this process's own. --like-hardware runs the host's kernels.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import wrapt
from torch import Tensor

from ascend_spec.emulator import launcher
from ascend_spec.emulator.device import npu, streams
from ascend_spec.emulator.device.dispatch import Operands, map_arguments

_INT32 = 4  # bytes


@dataclass(frozen=True)
class _Kernel:
    """Is launched as Triton's are, and does the whole grid's work in one call."""

    function: Callable[..., None]

    def __getitem__(self, grid: object) -> Callable[..., None]:
        def launch(*args: object, **kwargs: object) -> None:
            operands = Operands(f"triton::{self.function.__name__}")
            host_args, host_kwargs = map_arguments(operands, args, kwargs)
            streams.launch(operands.task(lambda: self.function(*host_args, **host_kwargs)))

        return launch


def batch_memcpy(sources: Tensor, targets: Tensor, sizes: Tensor, **tiling: int) -> None:
    for copy in zip(targets.tolist(), sources.tolist(), sizes.tolist(), strict=True):
        ctypes.memmove(*copy)


def zero_kv_blocks(
    caches: Tensor, blocks: Tensor, count: int, *, PAGE_SIZE_EL: int, **tiling: int
) -> None:
    size = PAGE_SIZE_EL * _INT32
    for cache in caches.tolist():
        for block in blocks[:count].tolist():
            ctypes.memset(cache + block * size, 0, size)


@dataclass(frozen=True)
class _States:
    """One layer's states of one kind. A convolution's have `rows` inputs of `elements` each."""

    address: int
    stride: int
    element_size: int
    elements: int
    rows: int
    group: int

    def move(self, table: int, source: int, skipped: int, target: int) -> None:
        """`source` and `target` are columns of the block table's row at address `table`."""

        def slot(column: int) -> int:
            block = ctypes.c_int32.from_address(table + column * _INT32).value
            return self.address + block * self.stride

        size = self.elements * self.element_size
        if self.rows:
            ctypes.memmove(
                slot(target), slot(source) + skipped * size, (self.rows - skipped) * size
            )
        else:
            ctypes.memmove(slot(target), slot(source + skipped), size)


def postprocess_mamba(
    accepted: Tensor,
    columns: Tensor,
    scheduled: Tensor,
    computed: Tensor,
    drafts: Tensor,
    tables: Tensor,
    table_width: int,
    *others: Tensor,
    block_size: int,
    **tiling: int,
) -> None:
    """Where a request's accepted tokens fill a block, that block gets the state at its end."""
    *layout, accepted_out, requests = others
    kinds = [_States(*each) for each in zip(*(x.tolist() for x in layout), strict=True)]
    for request in range(requests):
        in_first_slot = int(computed[request] + scheduled[request] - drafts[request])
        full_blocks = (in_first_slot + int(accepted[request]) - 1) // block_size
        if (skipped := full_blocks * block_size - in_first_slot) < 0:
            continue
        if (source := int(columns[request])) == full_blocks - 1:
            accepted_out[request] = 1
        for states in kinds:
            table = int(tables[states.group]) + request * table_width * _INT32
            states.move(table, source, skipped, full_blocks - 1)


def _replace(module_name: str, **members: object) -> None:
    def update(module: ModuleType) -> None:
        vars(module).update(members)

    wrapt.register_post_import_hook(update, module_name)


def register() -> None:
    if launcher.runs_triton():
        return
    _replace("vllm_ascend.ops.triton.batch_memcpy", batch_memcpy_kernel=_Kernel(batch_memcpy))
    _replace(
        "vllm_ascend.ops.triton.mamba.postprocess",
        postprocess_mamba_fused_kernel=_Kernel(postprocess_mamba),
    )
    _replace(
        "vllm_ascend.worker.utils",
        _zero_kv_blocks_kernel=_Kernel(zero_kv_blocks),
        get_vectorcore_num=lambda: npu.get_device_properties(0).vector_core_num,
    )
