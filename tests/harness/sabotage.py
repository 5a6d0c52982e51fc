"""Faults to put into a running drafter. Each returns a context manager that holds the fault."""

from dataclasses import replace
from unittest.mock import patch

import torch

from ascend_spec.core.buffers import DraftBuffers


def _fault(after_capture):
    def mark(function):
        function.after_capture = after_capture
        return function

    return mark


@_fault(after_capture=False)
def poison(drafter, name, position, value):
    """Overwrites a buffer between its writer and its reader, with a valid but wrong value."""
    loop = drafter.loop
    buffer = getattr(loop.buffers, name)
    fill_metadata, views = loop._fill_metadata, DraftBuffers.views

    def spoil():
        if torch.npu.is_current_stream_capturing():
            (buffer if position is None else buffer[position]).fill_(value)

    def spoil_then_fill(shape):
        spoil()
        fill_metadata(shape)

    def fill_then_spoil(shape):
        fill_metadata(shape)
        spoil()

    def spoil_then_view(buffers, at, shape):
        if at == position + 1:
            spoil()
        return views(buffers, at, shape)

    if name == "tokens":
        return patch.object(DraftBuffers, "views", spoil_then_view)
    is_kernel_input = name in ("plan", "seq_lens", "next_ids", "rejected")
    return patch.object(
        loop, "_fill_metadata", spoil_then_fill if is_kernel_input else fill_then_spoil
    )


@_fault(after_capture=False)
def share(drafter, field):
    """Position 1 reads a buffer that position 2 has since filled."""
    views = DraftBuffers.views

    def shared_views(buffers, position, shape):
        own = views(buffers, position, shape)
        if position != 1:
            return own
        return replace(own, **{field: getattr(views(buffers, 2, shape), field)})

    return patch.object(DraftBuffers, "views", shared_views)


@_fault(after_capture=True)
def rebind(drafter, name):
    """The graph goes on reading the old tensor, which is still alive."""
    buffers = drafter.loop.buffers
    rebound = replace(buffers, **{name: getattr(buffers, name).clone()})
    return patch.object(drafter.loop, "buffers", rebound)


@_fault(after_capture=True)
def rebind_and_free(drafter, name):
    buffers = drafter.loop.buffers
    drafter.loop.buffers = replace(buffers, **{name: getattr(buffers, name).clone()})
    return patch.dict({})
