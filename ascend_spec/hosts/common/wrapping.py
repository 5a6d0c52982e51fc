"""Wraps the host's methods. pins.py checks that each is the one that we wrote for."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def around(owner: object, method: str, wrapper: Callable[..., object]) -> None:
    """Sends one object's calls of `method` to `wrapper(stock_method, *arguments)`."""
    setattr(owner, method, functools.partial(wrapper, getattr(owner, method)))


@contextmanager
def temporarily(owner: object, name: str, value: object) -> Iterator[None]:
    """For what a module or a class holds, which all engines of a process share."""
    stock = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, stock)
