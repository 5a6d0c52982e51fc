"""Fits the host to a machine whose cards are its own CPU cores."""

from collections.abc import Callable
from types import ModuleType

import wrapt


def _sleep_while_waiting(module: ModuleType) -> None:
    """vLLM's processes spin as they wait for each other, on the cores that the cards need."""

    def init(wrapped: Callable[..., None], _: object, args: tuple, kwargs: dict) -> None:
        wrapped(*args, **kwargs | {"busy_loop_s": 0.001})

    wrapt.wrap_function_wrapper(module, "SpinCondition.__init__", init)


def register() -> None:
    queues = "vllm.distributed.device_communicators.shm_broadcast"
    wrapt.register_post_import_hook(_sleep_while_waiting, queues)
