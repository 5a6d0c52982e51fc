"""Checks that what a graph captured still lies where it did."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass

from torch import Tensor


class AddressChanged(RuntimeError):
    pass


class AddressAudit:
    """Takes any nest of mappings, sequences and dataclasses, and notes its device tensors."""

    def __init__(self, captured: object) -> None:
        self._captured = dict(_addresses(captured, ""))

    def check(self, current: object) -> None:
        now = dict(_addresses(current, ""))
        for path in self._captured | now:
            before, after = self._captured.get(path, "nothing"), now.get(path, "nothing")
            if before != after:
                raise AddressChanged(f"the graph reads {path} at {before}, but it is now {after}")


def _addresses(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Tensor):
        if not value.is_cpu:
            yield path, f"{value.data_ptr():#x} with shape {tuple(value.shape)} {value.stride()}"
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _addresses(item, f"{path}[{index}]")
    elif isinstance(value, Mapping) or is_dataclass(value):
        for name, item in (value if isinstance(value, Mapping) else vars(value)).items():
            if not name.startswith("_"):  # a cache
                yield from _addresses(item, f"{path}.{name}" if path else name)
