"""The host's wheel is built for one chip. Here it serves whichever the emulator presents."""

from collections.abc import Callable
from importlib import import_module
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


def _stand_in_for_the_build(config: ModuleType) -> None:
    def check(wrapped: Callable[..., None], _: object, args: tuple, kwargs: dict) -> None:
        config.get_device_config.cache_clear()  # for a fork, as above
        profiles = import_module("vllm_ascend.device.hardware_profile")
        own = profiles.get_hardware_profile(config.get_ascend_device_type())
        vars(profiles)["_CURRENT_HARDWARE_PROFILE"] = own
        wrapped()

    vars(config)["_device_type_from_build_info"] = lambda: config.AscendDeviceType[launcher.chip()]
    wrapt.wrap_function_wrapper(config, "check_ascend_device_type", check)


def register() -> None:
    if launcher.has_runner_v2():
        wrapt.register_post_import_hook(_stand_in_for_the_build, "vllm_ascend.device.device_config")
    else:
        wrapt.register_post_import_hook(_follow_the_emulator, "vllm_ascend.utils")
