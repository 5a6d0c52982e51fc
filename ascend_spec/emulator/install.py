"""Registers the device with torch, and fills in the `torch_npu` package."""

import sys
from types import ModuleType

import torch

from ascend_spec.emulator import host_shims, ops
from ascend_spec.emulator.device import collectives, copies, counters, dispatch, npu, streams
from ascend_spec.emulator.device.backend import device
from ascend_spec.emulator.device.graphs import TaskGroup
from ascend_spec.emulator.device.work import Task
from ascend_spec.emulator.placeholders import Missing, add_module, missing_ops

_aten = torch.library.Library("aten", "IMPL")
_every_op = torch.library.Library("_", "IMPL")


def _register_device() -> None:
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", npu)
    torch.utils.generate_methods_for_privateuse1_backend()
    torch._C._accelerator_synchronizeDevice = streams.synchronize  # type: ignore[assignment]
    _every_op.fallback(dispatch.fallback, "PrivateUse1")
    _aten.impl("_copy_from", copies.copy_from, "PrivateUse1")
    device.set_kernel_launcher(lambda *task: streams.launch(Task(*task)))


def install(torch_npu: ModuleType) -> None:
    _register_device()
    collectives.register()
    host_shims.register()

    exported = ops.registry.exported
    vars(torch_npu).update(
        exported, npu=npu, emulator_counters=counters.snapshot, __getattr__=missing_ops("torch_npu")
    )
    sys.modules["torch_npu.npu"] = npu
    sleep_mode = ("NPUPluggableAllocator", "MemPool", "use_mem_pool")
    add_module("torch_npu.npu.memory", **{x: Missing(f"torch.npu.memory.{x}") for x in sleep_mode})
    add_module(
        "torch_npu._C", _NPUTaskGroupHandle=TaskGroup, _weak_ref_tensor=device.weak_reference
    )
    add_module("torch_npu._C._distributed_c10d", ProcessGroupHCCL=collectives.ProcessGroupHCCL)
    add_module("torch_npu.atb", **exported, __getattr__=missing_ops("torch_npu.atb"))
    add_module("torch_npu.op_plugin.atb._atb_ops", _register_atb_extensions=lambda: None)
    add_module("torch_npu.profiler", dynamic_profile=Missing("torch_npu.profiler.dynamic_profile"))
    add_module("acl.rt", memcpy=Missing("acl.rt.memcpy"))
