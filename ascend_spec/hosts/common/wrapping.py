"""Wraps the host's methods. pins.py checks that each is the one that we wrote for."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

from ascend_spec_graph.patching import temporarily


def around(owner: object, method: str, wrapper: Callable[..., object]) -> None:
    """Sends one object's calls of `method` to `wrapper(stock_method, *arguments)`."""
    setattr(owner, method, functools.partial(wrapper, getattr(owner, method)))


def then(owner: object, method: str, action: Callable[[], object]) -> None:
    """Calls `action` after each of one object's calls of `method`."""

    def wrapper(stock: Callable[..., object], *args: object, **kwargs: object) -> object:
        result = stock(*args, **kwargs)
        action()
        return result

    around(owner, method, wrapper)


def meanwhile_around(
    owner: object, method: str, wrapper: Callable[..., object]
) -> AbstractContextManager[None]:
    return temporarily(owner, method, functools.partial(wrapper, getattr(owner, method)))
