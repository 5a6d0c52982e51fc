"""What each kernel's last launch asked of the vector cores, for `bench` and the tests.

The CPU model of a core counts this. A card does not.
"""

import ctypes

import torch

from ascend_spec import ops

KERNELS = (
    *("accept_tokens", "gather_verdict", "fill_metadata"),
    *("lookup_drafts", "draw_tokens", "join_keys"),
)
_FIELDS = ("scalar_accesses", "transfers", "bytes", "vector_instructions")  # standin/core.h


def _idle_library() -> ctypes.CDLL | None:
    """The ops' library, once the device is idle. None if it is not loaded, or keeps no counts."""
    if not hasattr(torch.ops.ascend_spec, KERNELS[0]):
        return None
    library = ctypes.CDLL(str(ops.load()))
    if not hasattr(library, "ascend_spec_last_counts"):
        return None
    torch.get_device_module("npu").synchronize()
    return library


def forget_launches() -> None:
    """The start-up test launches every kernel, also those that the drafter has no use for."""
    if library := _idle_library():
        library.ascend_spec_forget_counts()


def last_launches() -> dict[str, dict[str, int]]:
    """Of each kernel that has run, once the device is idle. Empty if the ops keep no counts.

    `cores` and `bytes` are of the whole launch. Each other count is the most that one core had.
    """
    library = _idle_library()
    if library is None:
        return {}
    read = library.ascend_spec_last_counts
    read.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
    read.restype = ctypes.c_size_t

    def of(kernel: str) -> dict[str, int]:
        name = f"ascend_spec::{kernel}".encode()
        by_core = ((ctypes.c_int64 * len(_FIELDS)) * read(name, None, 0))()
        if not read(name, by_core, len(by_core)):
            return {}
        columns = dict(zip(_FIELDS, zip(*by_core, strict=True), strict=True))
        busiest = {field: max(column) for field, column in columns.items()}
        return busiest | {"cores": len(by_core), "bytes": sum(columns["bytes"])}

    return {kernel: own for kernel in KERNELS if (own := of(kernel))}
