"""Modules and names that the host imports, but that have nothing behind them here."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import NoReturn


class Missing:
    """The host takes references to many ops on import, so only a call is an error."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"the emulated NPU does not implement {self.__name__}")

    def __getattr__(self, member: str) -> "Missing":
        if member.startswith("_"):
            raise AttributeError(member)
        return Missing(f"{self.__name__}.{member}")


def missing_ops(module: str) -> Callable[[str], Missing]:
    """A module's __getattr__."""

    def lookup(name: str) -> Missing:
        if not name.lstrip("_").startswith("npu_"):
            raise AttributeError(f"the emulated {module} has no attribute {name!r}")
        return Missing(f"{module}.{name}")

    return lookup


def add_module(name: str, **members: object) -> None:
    parent, _, leaf = name.rpartition(".")
    if parent and parent not in sys.modules:
        add_module(parent)
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    if parent:
        setattr(sys.modules[parent], leaf, module)
