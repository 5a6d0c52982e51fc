"""Copies to, from and within the device."""

from torch import Tensor

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.counters import counts
from ascend_spec.emulator.device.dispatch import Operands, is_npu


def copy_from(source: Tensor, destination: Tensor, non_blocking: bool = False) -> Tensor:
    """aten::_copy_from. Only a non-blocking copy of pinned memory, as it is, returns early."""
    if destination.numel() == 0:  # as in torch_npu, so a capture may make an empty tensor
        return destination
    if is_npu(source) and is_npu(destination):
        counts.device_to_device_copies += _is_eager()
        _launch("aten::copy_", source, destination, late=False)
        return destination

    if is_npu(destination):
        name, host = "aten::copy_ (host to device)", source
        counts.host_to_device_copies += _is_eager()
    else:
        name, host = "aten::copy_ (device to host)", destination
        counts.device_to_host_copies += _is_eager()
    needs_staging = (
        source.dtype != destination.dtype
        or source.shape != destination.shape
        or not host.is_contiguous()
    )
    blocking = not non_blocking or needs_staging or not host.is_pinned()
    if blocking:
        streams.refuse_in_capture(f"a blocking or pageable {name}")
        counts.blocking_host_to_device_copies += is_npu(destination)
    _launch(name, source, destination, late=True)
    if blocking:
        streams.drain_current_stream(name)
    return destination


def _is_eager() -> bool:
    return streams.Runtime.capture is None


def _launch(name: str, source: Tensor, destination: Tensor, late: bool) -> None:
    operands = Operands(name)
    # Host tensors stay live, not copied: they are read or written when the task runs.
    src, dst = (operands(t) if is_npu(t) else t.detach() for t in (source, destination))
    if src.numel() == dst.numel() == 1:  # torch_npu's check for overlap ignores such strides
        src, dst = src.view(()), dst.view(())
    streams.launch(operands.task(lambda: dst.copy_(src)), late=late)
