"""What vLLM and vllm-ascend need in order to run without CANN. No file of theirs is changed.

Each hook runs when its module is imported. docs/emulator.md lists them as differences.
"""

from ascend_spec.emulator.host_shims import fast_path, hardware_path, machine


def register(like_hardware: bool) -> None:
    machine.register()
    if like_hardware:
        hardware_path.register()
    else:
        fast_path.register()
