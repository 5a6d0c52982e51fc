"""Switches off those of the host's features that cannot run, and refuses a request for one."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

import wrapt

from ascend_spec.emulator import launcher

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# Off by default on hardware too. Only the first host has the second.
_NEED_A_CARD = ("enable_static_kernel", "fuse_allreduce_rms")


def _switch_off(settings: dict[str, object], name: str, way_out: str = "") -> None:
    if settings.setdefault(name, False):
        raise ValueError(
            f"the emulated NPU does not support {name}; leave it out or set it false{way_out}"
        )


def restrict(need_the_hardware_path: Sequence[str] = ()) -> None:
    def init(wrapped: Callable, _: object, args: "tuple[VllmConfig]", __: dict) -> object:
        (vllm_config,) = args
        settings = vllm_config.additional_config
        _switch_off(settings, "enable_cpu_binding")  # type: ignore[arg-type]
        compiler = settings.setdefault("ascend_compilation_config", {})
        for name in _NEED_A_CARD[:1] if launcher.has_runner_v2() else _NEED_A_CARD:
            _switch_off(compiler, name)
        for name in need_the_hardware_path:
            _switch_off(compiler, name, ", or run `ascend-spec emulate --like-hardware`")
        return wrapped(vllm_config)

    def wrap(module: ModuleType) -> None:
        reader = "init_ascend_config" if launcher.has_runner_v2() else "AscendConfig.__init__"
        wrapt.wrap_function_wrapper(module, reader, init)

    wrapt.register_post_import_hook(wrap, "vllm_ascend.ascend_config")
