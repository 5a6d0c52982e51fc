"""What each kernel's last launch asked of the vector cores, for `bench` and the tests.

The CPU model of a core counts this. A card does not.
"""

import ctypes

import torch

from ascend_spec import ops

KERNELS = ("accept_tokens", "fill_metadata")  # that the core launches in every step
_FIELDS = ("scalar_accesses", "transfers", "bytes", "vector_instructions")  # standin/core.h


def last_launches() -> dict[str, dict[str, int]]:
    """Of each kernel that has run, once the device is idle. Empty if the ops keep no counts.

    `cores` and `bytes` are of the whole launch. Each other count is the most that one core had.
    """
    if not hasattr(torch.ops.ascend_spec, KERNELS[0]):
        return {}
    read = getattr(ctypes.CDLL(str(ops.load())), "ascend_spec_last_counts", None)
    if read is None:
        return {}
    read.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
    read.restype = ctypes.c_size_t
    torch.get_device_module("npu").synchronize()

    def of(kernel: str) -> dict[str, int]:
        name = f"ascend_spec::{kernel}".encode()
        by_core = ((ctypes.c_int64 * len(_FIELDS)) * read(name, None, 0))()
        if not read(name, by_core, len(by_core)):
            return {}
        columns = dict(zip(_FIELDS, zip(*by_core, strict=True), strict=True))
        busiest = {field: max(column) for field, column in columns.items()}
        return busiest | {"cores": len(by_core), "bytes": sum(columns["bytes"])}

    return {kernel: own for kernel in (*KERNELS, "lookup_drafts") if (own := of(kernel))}
