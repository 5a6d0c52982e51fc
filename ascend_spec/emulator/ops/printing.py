"""The host's `device_print`: a callback that waits its turn on the stream, in each replay too."""

import torch
from torch import Tensor

from ascend_spec.emulator.device import streams
from ascend_spec.emulator.device.dispatch import Operands

_SCHEMAS = {"device_print": "(str msg) -> ()", "device_print_tensor": "(Tensor tensor) -> ()"}


def _print_in_turn(value: str | Tensor) -> None:
    operands = Operands("_C_ascend::device_print")
    if isinstance(value, Tensor):  # one on the CPU is read at the call
        value = value.clone() if value.is_cpu else operands(value)
    streams.launch(operands.task(lambda: print(value, flush=True)))


def register() -> None:
    for name, schema in _SCHEMAS.items():
        torch.library.define(f"_C_ascend::{name}", schema)
        torch.library.impl(f"_C_ascend::{name}", "CompositeExplicitAutograd", _print_in_turn)
        torch.library.impl(f"_C_ascend::{name}", "Meta", lambda value: None)
