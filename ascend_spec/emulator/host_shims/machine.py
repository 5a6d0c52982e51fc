"""Fits the host to a machine whose cards are its own CPU cores, and that may lack torchvision."""

from collections.abc import Callable
from types import ModuleType

import wrapt

from ascend_spec.emulator.placeholders import add_module


def _stand_in_for_torchvision(module: ModuleType) -> None:
    """vllm-ascend patches Qwen-VL whatever the model, and that imports its image processor."""
    from transformers.utils import is_torchvision_available

    if not is_torchvision_available():  # cached, so transformers goes on doing without
        add_module("torchvision.transforms.v2.functional")


def _sleep_while_waiting(module: ModuleType) -> None:
    """vLLM's processes spin as they wait for each other, on the cores that the cards need."""

    def init(wrapped: Callable[..., None], _: object, args: tuple, kwargs: dict) -> None:
        wrapped(*args, **kwargs | {"busy_loop_s": 0.001})

    wrapt.wrap_function_wrapper(module, "SpinCondition.__init__", init)


def register() -> None:
    wrapt.register_post_import_hook(_stand_in_for_torchvision, "transformers.models.qwen2_vl")
    queues = "vllm.distributed.device_communicators.shm_broadcast"
    wrapt.register_post_import_hook(_sleep_while_waiting, queues)
