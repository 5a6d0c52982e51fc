"""The host's wheel is built for one chip. Here it serves whichever the emulator presents."""

from collections.abc import Callable
from types import ModuleType

import wrapt

from ascend_spec.emulator import launcher


def _follow_the_emulator(utils: ModuleType) -> None:
    def choose() -> None:
        vars(utils)["_ascend_device_type"] = utils.AscendDeviceType[launcher.chip()]

    def check(wrapped: Callable[..., None], _: object, args: tuple, kwargs: dict) -> None:
        choose()  # again as a worker starts, which may be a fork with an environment of its own
        wrapped()

    choose()
    wrapt.wrap_function_wrapper(utils, "check_ascend_device_type", check)


def register() -> None:
    wrapt.register_post_import_hook(_follow_the_emulator, "vllm_ascend.utils")
